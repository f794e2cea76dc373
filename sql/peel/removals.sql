-- One row per removed cell.
-- key: run_id, row, col
-- stored
with recursive peeling (run_id, row, col, spare, round) using key (run_id, row, col) as (
    -- A cell can lose `spare` neighbours and stay. Below zero, it goes.
    select
        run_id,
        row,
        col,
        counted.neighbours - threshold as spare,
        if(spare < 0, 1, null) as round
    from peel.neighbour_counts as counted
    inner join peel.parameters using (run_id)

    union all

    -- `peeling` holds the rows that the last round changed, `recurring.peeling` all rows.
    select
        cell.run_id,
        cell.row,
        cell.col,
        cell.spare - exposed.lost as spare,
        if(cell.spare < exposed.lost, exposed.round + 1, null) as round
    from (
        select
            run_id,
            gone.row + step.down as row,
            gone.col + step.across as col,
            gone.round,
            count(*)::integer as lost
        from peeling as gone
        inner join peel.offsets as step using (run_id)
        where gone.round is not null
        group by all
    ) as exposed
    inner join recurring.peeling as cell using (run_id, row, col)
    where cell.round is null
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    round::integer as round  -- from 1
from peeling
where round is not null
