-- One row per region, with its zone. Only runs with zones have rows.
-- key: run_id, region
-- optional
select distinct
    run_id,
    region::bigint as region,
    zone::varchar as zone
from regions.labels
inner join regions.zone_cells using (run_id, row, col)
