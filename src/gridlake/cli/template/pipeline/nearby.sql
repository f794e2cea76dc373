-- One row per cell that has a wanted cell within reach.
-- key: row, col
with steps as (
    select unnest(range(-reach, reach + 1))::integer as step
    from parameters
),

reached as (
    select
        row + down.step as row,
        col + across.step as col
    from cells
    cross join parameters
    cross join steps as down
    cross join steps as across
    where value = wanted
)

select
    row,
    col,
    count(*) as found  -- the wanted cells within reach, itself included
from reached
semi join cells using (row, col)
group by row, col
