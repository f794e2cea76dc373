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
        map_area < 0.999999 * map_width * map_height as is_sheared,
        -- A map with a scale has none for the sides of its cells if they vary too much.
        area_scale is null or width_scale is not null as has_edges,
        map_width * coalesce(width_scale, 1) as true_width,
        map_height * coalesce(height_scale, 1) as true_height
    from regions.parameters
)

select
    run_id,
    metres::double as metres,  -- in one map unit
    case when has_edges then true_width * metres end::double as cell_width,  -- m
    (true_height / true_width)::double as aspect,  -- a cell's height, in cell widths
    (map_area * coalesce(area_scale, 1) * metres ** 2 / 10000)::double as cell_area,  -- ha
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
        when is_sheared
            then concat_ws(
                '; ', distortion, 'the cells are no rectangles, so enn, gyrate and circle are null'
            )
        else distortion
    end::varchar as caveat,  -- null if all is well
    is_on_ellipsoid::boolean as is_on_ellipsoid,  -- if so, row_sizes has the sizes
    -- Other tables count areas in cells, and lengths in cell widths; on the ellipsoid, in m² and m.
    case when is_on_ellipsoid then 1 / 10000 else cell_area end::double as area_unit,  -- ha
    case when is_on_ellipsoid then 1 else cell_width end::double as length_unit,  -- m
    is_planar::boolean as is_planar,  -- whether --planar chose the plane, however that distorts
    (refusal is null)::boolean as has_metrics,  -- if not, caveat says why
    -- A cell's sizes on the ground over those on the plane, which the sizes above include.
    area_scale::double as area_scale,  -- null if the map needs no scale
    width_scale::double as width_scale,  -- null then too, and if it varies too much
    height_scale::double as height_scale,
    (has_metrics and length_unit is not null)::boolean
        as has_lengths,  -- whether perim, para, frac, te and ed are given
    (has_lengths and not is_sheared and units.has_distances is not false)::boolean
        as has_distances,  -- whether enn and gyrate are given
    (has_lengths and not is_sheared and units.has_circle is not false)::boolean
        as has_circle  -- whether circle is given
from units
