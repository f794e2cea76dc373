-- One row per cell of a forest of at least 10 ha. The job `thinned` takes these as its grids.
select
    run_id,
    input,
    row,
    col,
    value
from regions.labels
inner join regions.patch_metrics using (run_id, job, input, region)
where job = 'cover' and value = 'forest' and area_ha >= 10
