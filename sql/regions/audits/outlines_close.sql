-- A closed outline of cells has an even length, and an even number of sides from 4 up.
-- keeps runs apart
select
    run_id,
    regions,
    perimeter,
    sides
from regions.summary
where perimeter % 2 = 1 or sides % 2 = 1 or sides not between 4 * regions and perimeter
