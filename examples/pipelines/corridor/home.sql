-- One row per cell of the largest patch.
-- key: row, col
select
    row,
    col
from habitats
where rank = 1
