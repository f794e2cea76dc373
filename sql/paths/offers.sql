-- One row per step that may be taken from a cell that is reached, with the cost after that step.
-- key: run_id, row, col, down, across
select
    behind.run_id,
    ahead.row::integer as row,  -- of the cell that it enters
    ahead.col::integer as col,
    -moves.down::integer as down,  -- the way back from there
    -moves.across::integer as across,
    costs.cost::double as cost_before,
    (costs.cost + price(length, behind.friction, ahead.friction))::double as cost
from costs
inner join passable as behind using (run_id, row, col)
inner join moves using (run_id, row)
anti join barriers using (run_id, row, col, down, across)
inner join passable as ahead
    on
        ahead.run_id = behind.run_id
        and ahead.row = behind.row + moves.down
        and ahead.col = behind.col + moves.across
