-- One row per region.
-- key: run_id, region
-- stored
-- not null: area, perimeter, sides, min_row, max_row, min_col, max_col
with bodies as (
    select
        run_id,
        region,
        any_value(value) as value,
        count(*) as area,
        min(row) as min_row,
        max(row) as max_row,
        min(col) as min_col,
        max(col) as max_col,
        sum(row)::double / area + 0.5 as mid_row,
        sum(col)::double / area + 0.5 as mid_col
    from regions.labels
    inner join regions.cells using (run_id, row, col)
    group by run_id, region
),

outlines as (
    select
        run_id,
        region,
        count(*) as sides,
        sum(length) filter (where facing in ('north', 'south')) as flat,
        sum(length) filter (where facing in ('east', 'west')) as upright
    from regions.sides
    group by run_id, region
),

scales as (
    select
        *,
        abs(x_per_col * y_per_row - x_per_row * y_per_col) as cell_area,
        sqrt(x_per_col * x_per_col + y_per_col * y_per_col) as cell_width,
        sqrt(x_per_row * x_per_row + y_per_row * y_per_row) as cell_height
    from regions.parameters
)

select
    run_id,
    region::bigint as region,
    value::varchar as value,
    area::bigint as area,  -- in cells
    (flat + upright)::bigint as perimeter,  -- in fences, those around holes too
    sides::bigint as sides,
    min_row::integer as min_row,
    max_row::integer as max_row,
    min_col::integer as min_col,
    max_col::integer as max_col,
    (area * cell_area)::double as map_area,  -- in square map units; null without a georeference
    (flat * cell_width + upright * cell_height)::double as map_perimeter,  -- in map units
    (origin_x + mid_col * x_per_col + mid_row * x_per_row)::double as centroid_x,  -- on the map
    (origin_y + mid_col * y_per_col + mid_row * y_per_row)::double as centroid_y,
    map_unit::varchar as map_unit  -- such as metre or degree; null if the file names none
from bodies
inner join outlines using (run_id, region)
inner join scales using (run_id)
