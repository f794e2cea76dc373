-- One row per value that occurs in the grid.
-- key: run_id, value
select
    run_id,
    value::varchar as value,
    count(*)::bigint as regions,
    sum(area)::bigint as area,
    sum(perimeter)::bigint as perimeter,
    try_cast(value as double) as number  -- the value, if it is a number
from regions.regions
group by run_id, value
order by run_id, value
