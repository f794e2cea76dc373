-- One row per cell of the maze, with the route drawn on its floor.
-- key: row, col
select
    row,
    col,
    case when value = '.' and walked.row is not null then 'o' else value end as symbol
from cells
left join walked using (row, col)
