-- One row per region and row that it reaches, with that row's sizes. Only on the ellipsoid.
-- key: run_id, region, row
-- optional
with reached as (
    select
        run_id,
        region,
        unnest(generate_series(min_row, max_row)) as row,
        coalesce(row_offset, 0) as row_offset
    from regions.regions
    inner join regions.parameters using (run_id)
    left join regions.region_zones using (run_id, region)
    left join regions.zone_windows using (run_id, zone)
    where measured_on = 'ellipsoid'
)

select
    reached.run_id,
    region::bigint as region,
    reached.row::integer as row,
    cell_area,
    top_face,
    bottom_face,
    side_face,
    top,
    middle,
    bottom
from reached
inner join regions.row_sizes as sizes
    on sizes.run_id = reached.run_id and sizes.row = reached.row + row_offset
