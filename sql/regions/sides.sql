-- One row per side: an unbroken line of one region's fences that face the same way.
-- key: run_id, row, col, facing
--
-- Position and rank climb together until a gap, so their difference names the side. The two
-- directions stand apart, so that a filter on row or col reaches the fences of one of them.
with flat as (
    select
        *,
        col - rank() over (partition by run_id, region, facing, row order by col) as side
    from regions.fences
    where facing in ('north', 'south')
),

upright as (
    select
        *,
        row - rank() over (partition by run_id, region, facing, col order by row) as side
    from regions.fences
    where facing in ('east', 'west')
)

select
    run_id,
    row::integer as row,  -- of its first cell
    min(col)::integer as col,
    facing::varchar as facing,
    region::bigint as region,
    count(*)::integer as length  -- in fences
from flat
group by run_id, region, facing, flat.row, side

union all

select
    run_id,
    min(row)::integer as row,
    col,
    facing,
    region,
    count(*)::integer as length
from upright
group by run_id, region, facing, col, side
