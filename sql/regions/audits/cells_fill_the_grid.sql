-- There are as many cells as the grid's height times its width.
select
    height,
    width,
    (select count(*) from regions.cells) as cells
from regions.parameters
where cells != height::bigint * width
