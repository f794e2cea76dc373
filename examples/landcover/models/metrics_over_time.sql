-- One row per district, class and year.
-- key: district, class, year
-- stored
select
    zone as district,
    value as class,
    year,
    round(ca, 1) as hectares,
    round(ca - lag(ca) over by_year, 1) as change,  -- ha, since the last map that had the class
    np as patches,
    round(mesh, 1) as mesh  -- effective mesh size, ha; it falls as a class is cut up
from regions.class_metrics
inner join models.years using (run_id)
window by_year as (partition by zone, value order by year)
order by district, class, year
