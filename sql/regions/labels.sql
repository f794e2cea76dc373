-- One row per cell that has a value, with its region.
-- key: run_id, row, col
-- stored
-- not null: region
-- in reading order
--
-- `seeds` and `seed_labels` come from the loop in labels.toml. Each cell has a seed, each seed
-- starts as its own label, and seeds whose cells touch are linked. In a round, each label hooks on
-- to the least label that it is linked to, the hooks jump to the ends of their chains, and seeds
-- and links take the labels there. The rounds end when no link joins two labels.
--
-- A label ends as the place of its region's first cell, so ranking the labels numbers the regions
-- in reading order.
with numbered as (
    select
        seed,
        dense_rank() over (order by label) as region
    from seed_labels
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    region::bigint as region  -- from 1, by first cell in reading order
from seeds
inner join numbered using (seed)
cross join regions.parameters
