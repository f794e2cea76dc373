-- One row per side: an unbroken line of one region's fences that face the same way.
-- key: run_id, row, col, facing
with oriented as (
    select
        run_id,
        region,
        facing,
        row,
        col,
        case when facing in ('east', 'west') then col else row end as track,
        case when facing in ('east', 'west') then row else col end as position
    from regions.fences
),

merged as (
    -- Position and rank climb together until a gap, so their difference names the side.
    select
        *,
        position - rank() over (
            partition by run_id, region, facing, track order by position
        ) as side
    from oriented
)

select
    run_id,
    min(row)::integer as row,  -- of its first cell
    min(col)::integer as col,
    facing::varchar as facing,
    region::bigint as region,
    count(*)::integer as length  -- in fences
from merged
group by run_id, region, facing, track, side
