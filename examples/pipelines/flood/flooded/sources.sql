-- The cells that are wet from the start.
select
    row,
    col,
    0 as steps
from cells
cross join parameters
where value = source
