-- One row per removed cell.
-- key: run_id, row, col
-- stored
-- not null: round
--
-- Each cell starts with the number of neighbours that it can spare. Each step of the recursion is
-- a round: it takes the cells that have just left, and charges them to their neighbours.
with recursive steps as materialized (
    select * from offsets
),

peeling (run_id, row, col, spare, round) using key (run_id, row, col) as (
    -- A cell can lose `spare` neighbours and stay. It gets a `round` when that falls below zero.
    select
        run_id,
        row,
        col,
        counted.neighbours - threshold as spare,
        if(spare < 0, 1, null) as round
    from neighbour_counts as counted
    inner join parameters using (run_id)

    union all

    -- `peeling` holds the rows that the last round changed, and `recurring.peeling` all rows.
    select
        run_id,
        row,
        col,
        had - lost as spare,
        if(had < lost, this_round, null) as round
    from (
        select
            exposed.*,
            cell.spare as had
        from (
            select
                run_id,
                row + down as row,
                col + across as col,
                max(round) + 1 as this_round,
                count(*)::integer as lost
            from peeling
            inner join steps using (run_id)
            where spare < 0
            group by all
        ) as exposed
        inner join recurring.peeling as cell using (run_id, row, col)
        -- This keeps the filter below out of the join. With no filter on it, DuckDB looks cells up
        -- by key, so that a round costs only its front.
        offset 0
    ) as charged
    where had >= 0
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    round::integer as round  -- from 1
from peeling
where round is not null
