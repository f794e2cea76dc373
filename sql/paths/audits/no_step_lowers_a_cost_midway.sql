-- The rule of thorough/no_step_lowers_a_cost.sql, for the 100,000 cells in the middle rows. On all
-- of a large grid it would take several times as long as the search, so the twin checks that.
with middle as materialized (
    select
        run_id,
        unnest(generate_series(
            height // 2 - 50000 // width - 1, height // 2 + 50000 // width + 1
        ))::integer as row
    from parameters
),

strip as materialized (
    select
        run_id,
        row,
        col,
        friction,
        coalesce(cost, 'infinity') as cost
    from (from passable semi join middle using (run_id, row)) as entered
    left join (from costs semi join middle using (run_id, row)) as reached using (run_id, row, col)
)

select ahead.*
from strip as behind
inner join moves using (run_id, row)
anti join barriers using (run_id, row, col, down, across)
inner join strip as ahead
    on
        ahead.run_id = behind.run_id
        and ahead.row = behind.row + down
        and ahead.col = behind.col + across
where behind.cost + price(length, behind.friction, ahead.friction) < ahead.cost
