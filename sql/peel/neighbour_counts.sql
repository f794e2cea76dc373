-- One row per occupied cell, with its occupied neighbours before round 1.
-- key: run_id, row, col
select
    cell.run_id,
    cell.row::integer as row,
    cell.col::integer as col,
    count(neighbour.row)::integer as neighbours
from occupied as cell
inner join offsets as step using (run_id)
left join occupied as neighbour
    on
        neighbour.run_id = cell.run_id
        and neighbour.row = cell.row + step.down
        and neighbour.col = cell.col + step.across
group by cell.run_id, cell.row, cell.col
