-- One row per draw. The first section of the file lists them.
-- key: turn
select
    row_number() over (order by row, col) as turn,
    number
from numbers
where section = 1
