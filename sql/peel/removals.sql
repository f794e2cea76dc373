-- One row per removed cell.
-- key: run_id, row, col
-- stored
-- not null: round
--
-- Each cell starts with the number of neighbours that it can spare. Each step of the recursion is
-- a round: it takes the cells that have just left, and charges them to their neighbours.
with recursive steps as materialized (
    select * from peel.offsets
),

peeling (run_id, row, col, spare, leaving, round) using key (run_id, row, col) as (
    -- A cell can lose `spare` neighbours and stay. It is `leaving` in the round that removes it.
    select
        run_id,
        row,
        col,
        counted.neighbours - threshold as spare,
        spare < 0 as leaving,
        if(leaving, 1, null) as round
    from peel.neighbour_counts as counted
    inner join peel.parameters using (run_id)

    union all

    -- `peeling` holds the rows that the last round changed, and `recurring.peeling` all rows.
    -- With no filter on that join DuckDB looks cells up by key, so a round costs only its front.
    select
        run_id,
        row,
        col,
        cell.spare - lost as spare,
        cell.round is null and cell.spare < lost as leaving,
        coalesce(cell.round, if(cell.spare < lost, this_round, null)) as round
    from (
        select
            run_id,
            row + down as row,
            col + across as col,
            max(round) + 1 as this_round,
            count(*)::integer as lost
        from peeling
        inner join steps using (run_id)
        where leaving
        group by all
    ) as exposed
    inner join recurring.peeling as cell using (run_id, row, col)
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    round::integer as round  -- from 1
from peeling
where round is not null
