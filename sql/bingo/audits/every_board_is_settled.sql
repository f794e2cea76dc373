-- Each board that was read has all its cells, and a row in wins.
-- keeps runs apart
with in_cells as (
    select
        run_id,
        count(*) as cells
    from bingo.cells
    group by run_id
),

in_wins as (
    select
        run_id,
        count(*) as settled
    from bingo.wins
    group by run_id
)

select
    run_id,
    boards,
    cells,
    settled
from bingo.parameters
left join in_cells using (run_id)
left join in_wins using (run_id)
where cells is distinct from boards * height * width or settled is distinct from boards
