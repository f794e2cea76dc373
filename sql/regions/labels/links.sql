-- One row per two seeds whose cells are equal and touch. Equal cells in a column share their seed,
-- so only the rows and the diagonals are left to walk along.
with directions as (
    select down
    from (values (0), (1), (-1)) as slopes (down)
    cross join regions.parameters
    where down = 0 or connectivity = 8
),

touching as (
    select
        seed,
        lag(seed) over along as other
    from seeds
    cross join directions
    window along as (partition by down, row - down * col order by col)
    qualify lag(kind) over along = kind and lag(col) over along = col - 1 and other != seed
)

select distinct
    least(seed, other) as low,
    greatest(seed, other) as high
from touching
