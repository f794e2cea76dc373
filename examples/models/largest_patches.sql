-- One row per map: its largest patch, and the share of the map that this covers.
-- key: job, input
-- stored
select
    job,
    input,
    value,
    area,  -- in cells
    round(100 * area / sum(area) over each_map, 1) as percent_of_map
from regions.regions
where job = 'garden'
window each_map as (partition by run_id)
qualify row_number() over (each_map order by area desc, region asc) = 1
