-- One row per cell that is occupied before round 1.
-- key: run_id, row, col
select
    run_id,
    row::integer as row,
    col::integer as col
from cells
inner join parameters using (run_id)
where cells.value = parameters.occupied
