-- Rounds run from 1 to the summary's last, and each removes something.
-- keeps runs apart
with seen as (
    select
        run_id,
        count(distinct round) as rounds_seen,
        max(round) as last_round
    from removals
    group by run_id
)

select
    run_id,
    rounds,
    rounds_seen,
    last_round
from summary
left join seen using (run_id)
where rounds != coalesce(rounds_seen, 0) or rounds != coalesce(last_round, 0)
