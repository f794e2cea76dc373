-- One row per cell of the second largest patch.
-- key: row, col
select
    row,
    col
from habitats
where rank = 2
