-- One row per two values that share a fence within a zone, in both directions.
-- key: run_id, zone, value, neighbour
-- nullable: zone
-- optional
-- default: ground_length = null
with crossings as (
    select
        run_id,
        zone,
        value,
        facing,
        case facing when 'north' then top_face when 'south' then bottom_face else side_face end
            as face,
        row + case facing when 'north' then -1 when 'south' then 1 else 0 end as row,
        col + case facing when 'west' then -1 when 'east' then 1 else 0 end as col
    from regions.fences
    inner join regions.edge_cells using (run_id, region, row, col)
    left join regions.region_rows using (run_id, region, row)
)

select
    run_id,
    crossings.zone::varchar as zone,  -- null without zones
    crossings.value::varchar as value,
    beyond.value::varchar as neighbour,
    count(*) filter (where facing in ('north', 'south'))::bigint as flat,  -- in fences
    count(*) filter (where facing in ('east', 'west'))::bigint as upright,  -- in fences
    sum(face)::double as ground_length  -- m; only on the ellipsoid
from crossings
inner join regions.edge_cells as beyond using (run_id, row, col)
where coalesce(crossings.zone, '') = coalesce(beyond.zone, '')
group by run_id, crossings.zone, crossings.value, beyond.value
