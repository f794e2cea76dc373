-- One row per region and neighbour that share a fence, in both directions.
-- key: run_id, region, neighbour
with crossings as (
    select
        run_id,
        region,
        row + case facing when 'north' then -1 when 'south' then 1 else 0 end as row,
        col + case facing when 'west' then -1 when 'east' then 1 else 0 end as col
    from regions.fences
)

select
    run_id,
    crossings.region::bigint as region,
    beyond.region::bigint as neighbour,
    count(*)::bigint as shared_length  -- in fences
from regions.labels as beyond
inner join crossings using (run_id, row, col)
group by run_id, crossings.region, beyond.region
