-- One row per map, with the year that its file is named after.
-- key: year
-- stored
select
    run_id,
    parse_filename(input, true)::integer as year
from regions.parameters
where job = 'cover'
