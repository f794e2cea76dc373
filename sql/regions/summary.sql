-- One row per run.
-- key: run_id
-- stored
-- keeps runs apart
select
    run_id,
    count(region)::bigint as regions,
    coalesce(sum(area), 0)::bigint as area,
    coalesce(sum(perimeter), 0)::bigint as perimeter,
    coalesce(sum(sides), 0)::bigint as sides,
    coalesce(sum(area * perimeter), 0)::bigint as perimeter_price,  -- part 1
    coalesce(sum(area * sides), 0)::bigint as sides_price  -- part 2
from regions.parameters
left join regions.regions using (run_id)
group by run_id
