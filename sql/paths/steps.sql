-- One row per cell that is reached and is no source, with its first step back along a least path.
-- key: run_id, row, col
--
-- A step back to a lower cost can never go round. But over a friction of 0 the cost stays level, so
-- there each cell counts its steps to a source or to a cell that leads down, and takes the fewest.
with recursive least_steps as materialized (
    select
        run_id,
        row,
        col,
        down,
        across,
        cost_before < cost as leads_down
    from offers
    semi join costs using (run_id, row, col, cost)
),

level_steps as materialized (
    select * from least_steps
    where not leads_down
),

ranked (run_id, row, col, level_count) using key (run_id, row, col) as (
    select distinct
        run_id,
        row,
        col,
        0 as level_count
    from (
        select run_id, row, col from least_steps where leads_down
        union all
        select run_id, row, col from sources
    ) as ends

    union all

    select
        run_id,
        row,
        col,
        min(level_count) as level_count
    from (
        select
            step.run_id,
            step.row,
            step.col,
            level_count + 1 as level_count
        from level_steps as step
        inner join ranked
            on
                ranked.run_id = step.run_id
                and ranked.row = step.row + down
                and ranked.col = step.col + across
    ) as further
    anti join recurring.ranked using (run_id, row, col)
    group by run_id, row, col
),

chosen as (
    select
        step.run_id,
        step.row,
        step.col,
        -- Of several least paths, it takes one that leads down, and then one along a side.
        min((
            case when leads_down then 0 else behind.level_count + 1 end,
            abs(down) + abs(across),
            down,
            across
        )) as best
    from least_steps as step
    anti join sources using (run_id, row, col)
    inner join ranked as behind
        on
            behind.run_id = step.run_id
            and behind.row = step.row + down
            and behind.col = step.col + across
    group by step.run_id, step.row, step.col
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    best[3]::integer as down,
    best[4]::integer as across
from chosen
