-- The regions' areas, the labelled cells and the cells with a value are equally many.
select
    area,
    (select count(*) from regions.labels) as labelled,
    (select count(*) from regions.cells)
    - (select count(*) from regions.cells where value is null) as valued
from regions.summary
where area != labelled or area != valued
