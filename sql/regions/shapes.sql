-- One row per region, with the measures of its shape that need its cells.
-- key: run_id, region
-- optional
with cells as (
    select
        run_id,
        region,
        regions.distance(
            col * coalesce(radians_per_col, 1), coalesce(middle, row * aspect),
            x, y, semi_major, eccentricity_squared
        ) as from_the_centre,
        coalesce((top_face + bottom_face) / 2, 1) as width,
        (lag(row) over falling = row - 1) is true as touches_north_west,
        (lag(row) over rising = row - 1) is true as touches_north_east
    from regions.labels
    inner join regions.centres using (run_id, region)
    inner join regions.scale using (run_id)
    inner join regions.parameters using (run_id)
    left join regions.region_rows using (run_id, region, row)
    window
        falling as (partition by run_id, region, col - row order by row),
        rising as (partition by run_id, region, col + row order by row)
),

bodies as (
    select
        run_id,
        region,
        2 * sum(touches_north_west::integer + touches_north_east::integer) as corner_neighbours,
        case when count(*) = 1 then max(width) / 2 else avg(from_the_centre) end as gyration
    from cells
    group by run_id, region
),

sides as (
    select
        run_id,
        region,
        list(struct_pack(x, y)) filter (where side = -1) as west,
        list(struct_pack(x, y)) filter (where side = 1) as east
    from regions.outer_corners
    group by run_id, region
),

pairs as (
    select
        run_id,
        region,
        one,
        unnest(east) as other
    from (select *, unnest(west) as one from sides) as from_the_west  -- noqa: LT09
),

diameters as (
    select
        run_id,
        region,
        max(regions.distance(
            one['x'], one['y'], other['x'], other['y'], semi_major, eccentricity_squared
        )) as diameter
    from pairs
    inner join regions.parameters using (run_id)
    group by run_id, region
)

select
    run_id,
    region::bigint as region,
    corner_neighbours::bigint as corner_neighbours,  -- of all its cells, within the region
    gyration::double as gyration,  -- in cell widths; on the ellipsoid, in m
    diameter::double as diameter  -- between its two farthest corners, likewise
from bodies
inner join diameters using (run_id, region)
