-- One row per occupied cell that no round removes.
-- key: row, col
select
    row,
    col,
    value
from cells
cross join parameters
anti join peel.removals(cells, occupied := occupied, threshold := threshold) using (row, col)
where value = occupied
