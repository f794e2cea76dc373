-- One row per map: whether its regions are the same by the twins and by SQL alone.
-- key: input
with versions as (
    select
        input,
        count(*) as engines
    from regions.regions
    where job in ('garden', 'garden_in_sql')
    group by input, region, value, area, perimeter, sides
)

select
    input,
    count(*) as regions,
    bool_and(engines = 2) as engines_agree
from versions
group by input
order by input
