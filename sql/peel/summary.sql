-- One row per run.
-- key: run_id
-- stored
-- keeps runs apart
with fates as (
    select
        run_id,
        count(*) as occupied,
        count(*) filter (where round is null) as remaining
    from occupied
    left join removals using (run_id, row, col)
    group by run_id
),

peeled as (
    select
        run_id,
        count(*) filter (where round = 1) as accessible,
        count(*) as removed,
        max(round) as rounds
    from removals
    group by run_id
)

select
    run_id,
    coalesce(fates.occupied, 0)::bigint as occupied,
    coalesce(accessible, 0)::bigint as accessible,  -- part 1: removed in round 1
    coalesce(removed, 0)::bigint as removed,  -- part 2
    coalesce(remaining, 0)::bigint as remaining,
    coalesce(rounds, 0)::integer as rounds
from parameters
left join fates using (run_id)
left join peeled using (run_id)
