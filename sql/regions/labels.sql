-- One row per cell that has a value, with its region.
-- key: run_id, row, col
-- stored
-- not null: region
-- in reading order
--
-- `spans` and `span_labels` come from the rounds in labelling/. Each span of equal cells starts as
-- its own label, and spans that touch are linked. In a round, each label hooks on to the least
-- label that it is linked to, the hooks jump to the ends of their chains, and spans and links take
-- the labels there. The rounds end when no link joins two labels.
--
-- A label ends as the place of its region's first cell, so ranking the labels numbers the regions
-- in reading order.
with numbered as (
    select
        span,
        dense_rank() over (order by label) as region
    from span_labels
)

select
    run_id,
    row::integer as row,
    col::integer as col,
    region::bigint as region  -- from 1, by first cell in reading order
from spans
inner join numbered using (span)
cross join regions.parameters
