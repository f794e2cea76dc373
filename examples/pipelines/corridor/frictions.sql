-- One row per cell that can be crossed.
-- key: row, col
select
    row,
    col,
    friction as value
from cells
inner join resistances using (value)
