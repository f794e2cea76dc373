-- A region's number is the rank of its first cell, and its area the count of its labels.
with firsts as (
    select
        region,
        count(*) as labelled,
        rank() over (order by min(row::bigint * width + col)) as place
    from regions.labels
    cross join regions.parameters
    group by region
)

select
    region,
    place,
    area,
    labelled
from firsts
full join regions.regions using (region)
where region is distinct from place or area is distinct from labelled
