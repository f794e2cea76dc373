-- One row per cell with a value, and its seed: an earlier cell of its region, or else itself.
-- From the cell, go up for as long as the cells are equal, and then left in the same way. A seed is
-- named by its place in reading order.
with zoned as (
    select
        row,
        col,
        value,
        coalesce(zone, '') as zone
    from regions.cells
    left join regions.zone_cells using (run_id, row, col)
    where value is not null
),

kinds as (
    -- One number for a value and a zone is far quicker to sort and to compare.
    select
        value,
        zone,
        (row_number() over ())::integer as kind
    from (select distinct value, zone from zoned) as pairs  -- noqa: LT09
),

beside as (
    select
        row,
        col,
        kind,
        lag(kind) over along_the_row = kind and lag(col) over along_the_row = col - 1 as goes_on
    from zoned
    inner join kinds using (value, zone)
    window along_the_row as (partition by row order by col)
),

spans as (
    select
        row,
        col,
        kind,
        row::bigint * width + max(if(goes_on, 0, col)) over along_the_row as span
    from beside
    cross join regions.parameters
    window along_the_row as (partition by row order by col rows unbounded preceding)
),

below as (
    select
        *,
        lag(kind) over down_the_col = kind and lag(row) over down_the_col = row - 1 as goes_on
    from spans
    window down_the_col as (partition by col order by row)
)

select
    row,
    col,
    kind,
    max(if(goes_on, 0, span)) over down_the_col as seed
from below
window down_the_col as (partition by col order by row rows unbounded preceding)
