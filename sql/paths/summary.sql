-- One row per run.
-- key: run_id
-- stored
-- keeps runs apart
select
    run_id,
    count(cost)::bigint as reached,  -- cells, with the sources
    max(cost)::double as greatest_cost  -- null if no cell is reached
from parameters
left join costs using (run_id)
group by run_id
