-- One row per cell that has a fence.
-- key: run_id, row, col
-- optional
select distinct
    run_id,
    row::integer as row,
    col::integer as col,
    region::bigint as region,
    zone::varchar as zone,
    value::varchar as value,
    col::double as x,  -- in cell widths
    row * aspect as y  -- in cell widths
from regions.fences
inner join regions.regions using (run_id, region)
inner join regions.scale using (run_id)
left join regions.region_zones using (run_id, region)
