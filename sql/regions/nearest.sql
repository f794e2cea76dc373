-- One row per region that is not the only one of its value and zone.
-- key: run_id, region
-- optional
--
-- Comparing every two edge cells would take too long. So the next cell of another region, along
-- the rows or the columns, first gives each region a reach. Its nearest neighbour then lies in a
-- cube of that size beside the cube of one of its edge cells. A plane has one layer of cubes.
with places as not materialized (
    select
        run_id,
        region,
        row,
        col,
        value,
        coalesce(zone, '') as zone,
        coalesce(col * radians_per_col, edge_cells.x) as x,
        coalesce(middle, edge_cells.y) as y,
        semi_major,
        eccentricity_squared,
        -- On a sphere inside the ellipsoid, so that no two are further apart than on the ground.
        semi_major * sqrt(1 - eccentricity_squared) as semi_minor,
        coalesce(semi_minor * cos(middle) * cos(col * radians_per_col), edge_cells.x) as east,
        coalesce(semi_minor * cos(middle) * sin(col * radians_per_col), edge_cells.y) as north,
        coalesce(semi_minor * sin(middle), 0) as up
    from regions.edge_cells
    inner join regions.parameters using (run_id)
    left join regions.region_rows using (run_id, region, row)
),

beside as (
    select
        *,
        unnest([
            lag(place) over by_row, lead(place) over by_row,
            lag(place) over by_col, lead(place) over by_col
        ]) as other
    from (select *, struct_pack(region, x, y) as place from places) as named  -- noqa: LT09
    window
        by_row as (partition by run_id, zone, value order by row, col),
        by_col as (partition by run_id, zone, value order by col, row)
),

reaches as (
    -- As a power of two, so that there are few sizes of cube.
    select
        run_id,
        region,
        2 ** ceil(log2(greatest(1, min(
            regions.distance(x, y, other['x'], other['y'], semi_major, eccentricity_squared)
        )))) as reach
    from beside
    where other['region'] != region
    group by run_id, region
),

searches as (
    select
        *,
        floor(east / reach) + to_east as cube_east,
        floor(north / reach) + to_north as cube_north,
        floor(up / reach) + unnest(case when semi_major is null then [0] else [-1, 0, 1] end)
            as cube_up
    from places
    inner join reaches using (run_id, region)
    cross join (values (-1), (0), (1)) as eastward (to_east)
    cross join (values (-1), (0), (1)) as northward (to_north)
),

sizes as (
    select
        run_id,
        2 ** unnest(generate_series(
            0, ceil(log2(coalesce(pi() * semi_major, width + height * aspect)))::integer
        )) as reach
    from regions.parameters
    inner join regions.scale using (run_id)
),

targets as (
    select
        *,
        floor(east / reach) as cube_east,
        floor(north / reach) as cube_north,
        floor(up / reach) as cube_up
    from places
    inner join sizes using (run_id)
)

select
    run_id,
    own.region::bigint as region,
    -- From cell centre to cell centre, to the nearest such region.
    min(
        regions.distance(own.x, own.y, other.x, other.y, own.semi_major, own.eccentricity_squared)
    )::double as distance  -- in cell widths; on the ellipsoid, in m
from searches as own
inner join targets as other using (run_id, zone, value, reach, cube_east, cube_north, cube_up)
where own.region != other.region
group by run_id, own.region
