-- One row per cell that can be reached, with the least cost of that from any source.
-- key: run_id, row, col
-- stored
-- not null: cost
-- in reading order
--
-- Each step of the recursion takes the cells whose cost has just fallen, and offers their
-- neighbours a way through them. It ends when no offer is lower than the cost that a cell has.
with recursive directions as materialized (
    select * from moves
),

forbidden as materialized (
    select * from barriers
),

spreading (run_id, row, col, friction, cost) using key (run_id, row, col) as (
    select
        run_id,
        row,
        col,
        friction,
        case when sources.row is null then 'infinity' else '0' end::double as cost
    from passable
    left join sources using (run_id, row, col)

    union all

    -- `spreading` holds the rows that the last round changed, and `recurring.spreading` all rows.
    select
        run_id,
        row,
        col,
        friction,
        min(offer) as cost
    from (
        select
            run_id,
            row,
            col,
            cell.friction,
            cell.cost as had,
            step.cost + price(length, step.friction, cell.friction) as offer
        from (
            select
                run_id,
                row + down as row,
                col + across as col,
                length,
                friction,
                cost
            from spreading
            inner join directions using (run_id, row)
            anti join forbidden using (run_id, row, col, down, across)
            where isfinite(cost)
        ) as step
        inner join recurring.spreading as cell using (run_id, row, col)
        -- This keeps the filter below out of the join. With no filter on it, DuckDB looks cells up
        -- by key, so that a round costs only its front.
        offset 0
    ) as offers
    where offer < had
    group by run_id, row, col, friction
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    cost::double as cost  -- 0 at a source
from spreading
where isfinite(cost)
