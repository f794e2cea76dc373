-- One row per region.
-- key: run_id, region
-- stored
-- not null: area, perimeter, sides, min_row, max_row, min_col, max_col
--
-- An outline has as many south fences as north ones, as many east fences as west ones, and as many
-- flat sides as upright ones. So only half of it is counted, for which a cell needs no more than
-- the cell above it. The audits compare this with the merged fences of `sides`.
with in_rows as (
    select
        run_id,
        region,
        row,
        col,
        (lag(region) over along != region or lag(col) over along != col - 1) is not false as west,
        (lead(region) over along != region or lead(col) over along != col + 1) is not false as east
    from regions.labels
    window along as (partition by run_id, row order by col)
),

fenced as (
    -- An upright fence starts a side, unless the cell above is of the region and has one too.
    select
        *,
        (lag(region) over down != region or lag(row) over down != row - 1) is not false as north,
        west and (north or not lag(west) over down) as starts_west,
        east and (north or not lag(east) over down) as starts_east
    from in_rows
    window down as (partition by run_id, col order by row)
),

bodies as (
    select
        run_id,
        region,
        count(*) as area,
        2 * sum(north::integer) as flat,
        2 * sum(west::integer) as upright,
        2 * sum(starts_west::integer + starts_east::integer) as sides,
        min(fenced.row) as min_row,
        max(fenced.row) as max_row,
        min(fenced.col) as min_col,
        max(fenced.col) as max_col,
        min_row as row,
        arg_min(fenced.col, fenced.row) as col,  -- with `row`, one of its cells
        sum(fenced.row) as row_total,
        sum(fenced.col) as col_total
    from fenced
    group by run_id, region
),

placed as (
    -- The centroid of a region that is cut out still lies on the map.
    select
        bodies.*,
        (row_total + area * coalesce(row_offset, 0))::double / area + 0.5 as mid_row,
        (col_total + area * coalesce(col_offset, 0))::double / area + 0.5 as mid_col
    from bodies
    left join regions.zone_cells using (run_id, row, col)
    left join regions.zone_windows using (run_id, zone)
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
from placed
inner join regions.cells using (run_id, row, col)
inner join scales using (run_id)
