-- One row per round that removed a cell.
-- key: run_id, round
with counted as (
    select
        run_id,
        round,
        count(*) as removed
    from removals
    group by run_id, round
)

select
    run_id,
    round::integer as round,
    counted.removed::bigint as removed,
    (occupied - sum(counted.removed) over so_far)::bigint as remaining  -- after the round
from counted
inner join summary using (run_id)
window so_far as (partition by run_id order by round)
order by run_id, round
