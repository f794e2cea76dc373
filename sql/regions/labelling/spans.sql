-- One row per cell with a value. A span is a stretch of equal cells in a row, and is named by
-- its first cell's place in reading order.
with compared as (
    select
        row,
        col,
        value,
        lag(value) over (partition by row order by col) as to_the_left
    from regions.cells
)

select
    row,
    col,
    value,
    row::bigint * width + max(if(value = to_the_left, 0, col)) over along_the_row as span
from compared
cross join regions.parameters
where value is not null
window along_the_row as (partition by row order by col)
