-- One row per map, with the year that its file is named after, and its grid.
-- key: year
-- stored
select
    run_id,
    parse_filename(input, true)::integer as year,
    -- Unlike `crs`, `projection` has one spelling for each coordinate system.
    (
        height, width, origin_x, origin_y, x_per_col, y_per_col, x_per_row, y_per_row,
        coalesce(projection, crs)
    )::varchar as grid
from regions.parameters
where job = 'cover'
