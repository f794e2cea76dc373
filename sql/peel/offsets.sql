-- One row per step from a cell to a neighbour.
-- key: run_id, down, across
select
    run_id,
    down::integer as down,
    across::integer as across
from peel.parameters
cross join (values (-1), (0), (1)) as vertical (down)
cross join (values (-1), (0), (1)) as horizontal (across)
where abs(down) + abs(across) between 1 and if(neighbours = 8, 2, 1)
