-- One row per run: the size of its cells, where they all have one size and the map tells it.
-- key: run_id
-- optional
with units as (
    select
        *,
        coalesce(measured_on = 'ellipsoid', false) as is_on_ellipsoid,
        case
            when measured_on is not null then metres_per_unit
            -- A run from before 0.3 kept only the name of its unit, beside the text of its system.
            when map_unit is null then 1
            when regexp_matches(map_unit, 'degree|grad|gon|radian|minute|second', 'i') then null
            when crs ilike '%mercator%' and not regexp_matches(crs, 'transverse|oblique', 'i')
                then null
            when map_unit = 'metre' then 1
            when map_unit = 'US survey foot' then 1200 / 3937
            else try_cast(regexp_extract(split_part(crs, map_unit || '",', 2), '[^],]*') as double)
        end as metres,
        -- A grid with no georeference has cells of 1 by 1.
        coalesce(sqrt(x_per_col ** 2 + y_per_col ** 2), 1) as map_width,
        coalesce(sqrt(x_per_row ** 2 + y_per_row ** 2), 1) as map_height,
        coalesce(abs(x_per_col * y_per_row - x_per_row * y_per_col), 1) as map_area,
        map_area < 0.999999 * map_width * map_height as is_sheared
    from regions.parameters
)

select
    run_id,
    metres::double as metres,  -- in one map unit
    (map_width * metres)::double as cell_width,  -- m
    (map_height / map_width)::double as aspect,  -- a cell's height, in cell widths
    (map_area * metres ** 2 / 10000)::double as cell_area,  -- ha
    is_sheared::boolean as is_sheared,  -- whether the cells are no rectangles
    edge_depth::integer as edge_depth,  -- cells of edge that are not core; null if that is a length
    case
        when refusal is not null then refusal
        when is_on_ellipsoid then null
        when map_unit is null then 'the grid has no unit, so the metrics take it to be in metres'
        when metres is null and measured_on is null
            then 'the run was not measured on the ground, so the metrics with a unit are null'
        when metres is null
            then 'the rows follow no parallels of the earth, so the metrics with a unit are null'
        when is_sheared then 'the cells are no rectangles, so enn, gyrate and circle are null'
    end::varchar as caveat,  -- null if all is well
    is_on_ellipsoid::boolean as is_on_ellipsoid,  -- if so, row_sizes has the sizes
    -- Other tables count areas in cells, and lengths in cell widths; on the ellipsoid, in m² and m.
    case when is_on_ellipsoid then 1 / 10000 else cell_area end::double as area_unit,  -- ha
    case when is_on_ellipsoid then 1 else cell_width end::double as length_unit,  -- m
    is_planar::boolean as is_planar,  -- whether --planar chose the plane, however that distorts
    (refusal is null)::boolean as has_metrics  -- if not, caveat says why
from units
