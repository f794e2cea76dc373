-- One row per corner of a region's cells that may be one of the two that lie farthest apart.
-- key: run_id, region, side, line
-- optional
with corners as (
    -- On each line between two rows, how far the region reaches to the west and to the east.
    select
        run_id,
        region,
        side,
        row + below as line,
        max(case side when 1 then col + 1 else -col end)::bigint as reach,
        max(case below when 1 then bottom else top end) as latitude
    from regions.labels
    left join regions.region_rows using (run_id, region, row)
    cross join (values (-1, 0), (-1, 1), (1, 0), (1, 1)) as of_a_cell (side, below)
    group by run_id, region, side, line
),

stairs as (
    -- Those that reach further than all before them, or than all after them.
    select *
    from corners
    window
        earlier as (
            partition by run_id, region, side
            order by line rows between unbounded preceding and 1 preceding
        ),
        later as (
            partition by run_id, region, side
            order by line desc rows between unbounded preceding and 1 preceding
        )
    qualify (reach > max(reach) over earlier or reach > max(reach) over later) is not false
)

select
    run_id,
    region::bigint as region,
    side::integer as side,  -- -1 for the west, and 1 for the east
    line::integer as line,  -- the row below it
    ((side * reach - 0.5) * coalesce(radians_per_col, 1))::double as x,  -- as in centres
    coalesce(latitude, (line - 0.5) * aspect)::double as y
from stairs
inner join regions.scale using (run_id)
inner join regions.parameters using (run_id)
window down as (partition by run_id, region, side order by line)
-- Of those, the ones that stand out from the straight line between their neighbours.
qualify (
    (reach - lag(reach) over down) * (lead(line) over down - lag(line) over down)
    > (lead(reach) over down - lag(reach) over down) * (line - lag(line) over down)
) is not false
