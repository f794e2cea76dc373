-- One row per region that is not the only one of its value and zone.
-- key: run_id, region
-- optional
--
-- Comparing every two edge cells would take too long. So the next cell of another region, along
-- the rows or the columns, first gives each region a reach. Its nearest neighbour then lies in
-- the nine squares of that size around one of its edge cells.
with beside as (
    select
        run_id,
        region,
        x,
        y,
        unnest([
            lag((region, x, y)) over by_row, lead((region, x, y)) over by_row,
            lag((region, x, y)) over by_col, lead((region, x, y)) over by_col
        ]) as other
    from regions.edge_cells
    window
        by_row as (partition by run_id, zone, value order by row, col),
        by_col as (partition by run_id, zone, value order by col, row)
),

reaches as (
    -- As a power of two, so that there are few sizes of square.
    select
        run_id,
        region,
        2 ** ceil(log2(greatest(1, min(sqrt((x - other[2]) ** 2 + (y - other[3]) ** 2))))) as reach
    from beside
    where other[1] != region
    group by run_id, region
),

searches as (
    select
        *,
        floor(x / reach) + across as square_x,
        floor(y / reach) + down as square_y
    from regions.edge_cells
    inner join reaches using (run_id, region)
    cross join (values (-1), (0), (1)) as vertical (down)
    cross join (values (-1), (0), (1)) as horizontal (across)
),

sizes as (
    select
        run_id,
        2 ** unnest(generate_series(0, ceil(log2(width + height * aspect))::integer)) as reach
    from regions.parameters
    inner join regions.scale using (run_id)
),

targets as (
    select
        *,
        floor(x / reach) as square_x,
        floor(y / reach) as square_y
    from regions.edge_cells
    inner join sizes using (run_id)
)

select
    run_id,
    own.region::bigint as region,
    -- From cell centre to cell centre, to the nearest such region.
    min(sqrt((own.x - other.x) ** 2 + (own.y - other.y) ** 2))::double as distance  -- cell widths
from searches as own
inner join targets as other using (run_id, value, reach, square_x, square_y)
where own.zone is not distinct from other.zone and own.region != other.region
group by run_id, own.region
