-- One row per cell with a value. A span is a stretch of equal cells in a row, and is named by
-- its first cell's place in reading order.
with compared as (
    select
        row,
        col,
        value,
        value is distinct from lag(value) over (partition by row order by col) as starts_span
    from regions.cells
)

select
    row,
    col,
    value,
    row::bigint * width + max(if(starts_span, col, 0)) over (partition by row order by col) as span
from compared
cross join regions.parameters
where value is not null
