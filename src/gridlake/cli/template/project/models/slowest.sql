-- One row per grid, with those that take the most rounds to peel first.
-- key: job, input
-- stored
select
    job,
    input,
    rounds,
    round(100 * removed / nullif(occupied, 0), 1) as percent_removed  -- of the occupied cells
from peel.summary
order by rounds desc, input asc
