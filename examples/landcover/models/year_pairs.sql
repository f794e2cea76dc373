-- One row per map and the one that follows it.
-- key: from_year
select
    year as from_year,
    lead(year) over by_year as to_year,
    run_id as from_run,
    lead(run_id) over by_year as to_run,
    grid = lead(grid) over by_year as is_on_one_grid  -- if not, a row and col are two places
from models.years
window by_year as (order by year)
qualify to_year is not null
