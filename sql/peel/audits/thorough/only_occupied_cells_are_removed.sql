-- A removed cell was occupied.
select
    row,
    col
from removals
anti join occupied using (run_id, row, col)
