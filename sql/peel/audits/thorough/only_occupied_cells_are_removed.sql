-- A removed cell was occupied.
select
    row,
    col
from peel.removals
anti join peel.occupied using (run_id, row, col)
