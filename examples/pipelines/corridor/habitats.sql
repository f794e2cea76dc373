-- One row per cell of the habitat, with the rank of its patch by size.
-- key: row, col
with ranked as (
    select
        region,
        row_number() over (order by area desc, region asc) as rank
    from regions.regions(cells)
    cross join parameters
    where value::integer = habitat
)

select
    row,
    col,
    rank
from regions.labels(cells)
inner join ranked using (region)
