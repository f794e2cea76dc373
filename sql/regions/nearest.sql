-- One row per region that is not the only one of its value and zone.
-- key: run_id, region
-- optional
--
-- Comparing every two edge cells would take too long. So the next cell of another region, along
-- the rows or the columns, first gives each region a reach. Its nearest neighbour then lies in
-- the nine squares of that size around one of its edge cells.
with points as not materialized (
    select
        run_id,
        region,
        { 'zone': zone, 'value': value } as class,
        col as x,
        row * aspect as y
    from regions.edge_cells
    inner join regions.scale using (run_id)
),

beside as (
    select
        *,
        unnest([
            lag((region, x, y)) over by_row, lead((region, x, y)) over by_row,
            lag((region, x, y)) over by_col, lead((region, x, y)) over by_col
        ]) as other
    from points
    window
        by_row as (partition by run_id, class order by y, x),
        by_col as (partition by run_id, class order by x, y)
),

reaches as not materialized (
    select
        run_id,
        region,
        class,
        2 ** ceil(log2(min(sqrt((x - other[2]) ** 2 + (y - other[3]) ** 2)))) as reach
    from beside
    where other[1] != region
    group by run_id, region, class
),

searches as (
    select
        *,
        floor(x / reach) + across as square_x,
        floor(y / reach) + down as square_y
    from points
    inner join reaches using (run_id, region, class)
    cross join (values (-1), (0), (1)) as vertical (down)
    cross join (values (-1), (0), (1)) as horizontal (across)
),

square_sizes as (
    select distinct
        run_id,
        class,
        reach
    from reaches
),

targets as (
    select
        *,
        floor(x / reach) as square_x,
        floor(y / reach) as square_y
    from points
    inner join square_sizes using (run_id, class)
)

select
    run_id,
    own.region::bigint as region,
    -- From cell centre to cell centre, to the nearest such region.
    min(sqrt((own.x - other.x) ** 2 + (own.y - other.y) ** 2))::double as distance  -- cell widths
from searches as own
inner join targets as other using (run_id, class, reach, square_x, square_y)
where own.region != other.region
group by run_id, own.region
