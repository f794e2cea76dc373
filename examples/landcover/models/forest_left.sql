-- One row per cell of forest that peeling has left. The job `compact` takes these as its grids.
select
    run_id,
    input,
    row,
    col,
    'forest' as value
from peel.occupied
anti join peel.removals using (run_id, row, col)
