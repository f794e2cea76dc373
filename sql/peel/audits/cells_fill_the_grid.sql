-- There are as many cells as the grid's height times its width.
select
    height,
    width,
    (select count(*) from peel.cells) as cells
from peel.parameters
where cells != height::bigint * width
