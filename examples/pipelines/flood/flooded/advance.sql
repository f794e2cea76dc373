-- The dry cells beside the front, which the water can enter.
select distinct
    cells.row,
    cells.col,
    front.steps + 1 as steps
from front
cross join offsets(4)
inner join cells on cells.row = front.row + down and cells.col = front.col + across
anti join wet on cells.row = wet.row and cells.col = wet.col
cross join parameters
where value is not null and value is distinct from barrier
