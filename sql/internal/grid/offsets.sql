-- One row per step from a cell to a neighbour: 4 by its sides, or 8 with its corners.
create macro offsets(neighbours) as table
select
    down,
    across
from (
    values (-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)
) as steps (down, across)
where case neighbours
    when 8 then true
    when 4 then down = 0 or across = 0
    else error('offsets() takes 4 or 8')
end
