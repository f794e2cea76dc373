-- A closed outline of cells has an even length, and an even number of sides from 4 up.
select
    region,
    perimeter,
    sides
from regions.regions
where perimeter % 2 = 1 or sides % 2 = 1 or sides not between 4 and perimeter
