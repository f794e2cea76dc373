-- One row per cell that is no wall. Each costs 1 to enter.
-- key: row, col
select
    row,
    col,
    1 as value
from cells
where value != '#'
