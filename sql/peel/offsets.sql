-- One row per step from a cell to a neighbour.
-- key: run_id, down, across
select
    run_id,
    down::integer as down,
    across::integer as across
from parameters
cross join (values (-1), (0), (1)) as vertical (down)
cross join (values (-1), (0), (1)) as horizontal (across)
where abs(down) + abs(across) = 1 or (abs(down * across) = 1 and neighbours = 8)
