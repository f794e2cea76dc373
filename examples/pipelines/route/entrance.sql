-- One row, for the cell at which the route starts.
-- key: row, col
select
    row,
    col
from cells
where value = 'S'
