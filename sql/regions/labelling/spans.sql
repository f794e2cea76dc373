-- One row per cell with a value. A span is a stretch of equal cells in a row and a zone, and
-- is named by its first cell's place in reading order.
with compared as (
    select
        row,
        col,
        value,
        zone,
        lag(value) over along_the_row as left_value,
        lag(zone) over along_the_row as left_zone,
        (value = left_value and zone is not distinct from left_zone) as goes_on
    from regions.cells
    left join regions.zone_cells using (run_id, row, col)
    window along_the_row as (partition by row order by col)
)

select
    row,
    col,
    value,
    zone,
    row::bigint * width + max(if(goes_on, 0, col)) over along_the_row as span
from compared
cross join regions.parameters
where value is not null
window along_the_row as (partition by row order by col)
