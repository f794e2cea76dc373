-- Regions are numbered from 1 to their count.
-- keeps runs apart
select
    run_id,
    count(*) as regions,
    min(region) as least_id,
    max(region) as greatest_id
from regions.regions
group by run_id
having least_id != 1 or greatest_id != count(*)
