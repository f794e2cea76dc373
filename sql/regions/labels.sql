-- One row per cell that has a value, with its region.
-- key: run_id, row, col
-- stored
-- `spans` and `span_labels` come from the rounds in labelling/. A label ends as the place of its
-- region's first cell, so ranking the labels numbers the regions in reading order.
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
