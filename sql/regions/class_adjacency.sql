-- One row per two values that share a fence within a zone, in both directions.
-- key: run_id, zone, value, neighbour
-- nullable: zone
-- optional
with crossings as (
    select
        run_id,
        zone,
        value,
        facing,
        row + case facing when 'north' then -1 when 'south' then 1 else 0 end as row,
        col + case facing when 'west' then -1 when 'east' then 1 else 0 end as col
    from regions.fences
    inner join regions.edge_cells using (run_id, row, col)
)

select
    run_id,
    crossings.zone::varchar as zone,  -- null without zones
    crossings.value::varchar as value,
    beyond.value::varchar as neighbour,
    count(*) filter (where facing in ('north', 'south'))::bigint as flat,  -- in fences
    count(*) filter (where facing in ('east', 'west'))::bigint as upright  -- in fences
from crossings
inner join regions.edge_cells as beyond using (run_id, row, col)
where crossings.zone is not distinct from beyond.zone
group by run_id, crossings.zone, crossings.value, beyond.value
