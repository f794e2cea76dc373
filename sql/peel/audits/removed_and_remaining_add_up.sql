-- Every occupied cell is removed or remains, and the summary counts the removals that are stored.
-- keeps runs apart
with counted as (
    select
        run_id,
        count(*) as removals
    from removals
    group by run_id
)

select
    run_id,
    occupied,
    removed,
    remaining,
    removals
from summary
left join counted using (run_id)
where removed + remaining != occupied or removed != coalesce(removals, 0)
