-- One row per decade and pair of classes, over both districts.
-- key: decade, before, after
with by_district as (
    select
        '2001-2011' as decade,
        *
    from regions.transitions('maps/2001.asc', 'maps/2011.asc', job := 'cover')
    union all
    select
        '2011-2021' as decade,
        *
    from regions.transitions('maps/2011.asc', 'maps/2021.asc', job := 'cover')
)

select
    decade,
    before,
    after,
    sum(cells)::bigint as cells,
    round(sum(area_ha), 2) as hectares
from by_district
group by decade, before, after
order by decade, before, after
