-- One row per run: its cells' size on the ground, which is null if the map does not tell it.
-- key: run_id
-- optional
with units as (
    select
        *,
        regexp_matches(map_unit, 'degree|grad|gon|radian|minute|second', 'i') as is_angle,
        crs ilike '%mercator%' and not regexp_matches(lower(crs), 'transverse|oblique')
            as is_mercator,
        -- Well-known text gives a unit's length in metres after its name.
        regexp_extract(crs, 'UNIT\[\s*"' || regexp_escape(map_unit) || '",([^],]+)', 1) as stated,
        -- A grid with no georeference has cells of 1 by 1.
        coalesce(sqrt(x_per_col ** 2 + y_per_col ** 2), 1) as map_width,
        coalesce(sqrt(x_per_row ** 2 + y_per_row ** 2), 1) as map_height,
        coalesce(abs(x_per_col * y_per_row - x_per_row * y_per_col), 1) as map_area
    from regions.parameters
),

converted as (
    select
        *,
        case
            when map_unit is null then 1
            when is_angle or is_mercator then null
            when map_unit = 'metre' then 1
            when map_unit = 'US survey foot' then 1200 / 3937
            else try_cast(stated as double)
        end as metres,
        map_area < 0.999999 * map_width * map_height as is_sheared
    from units
)

select
    run_id,
    metres::double as metres,  -- in one map unit
    (map_width * metres)::double as cell_width,  -- m
    (map_height / map_width)::double as aspect,  -- a cell's height, in cell widths
    (map_area * metres ** 2 / 10000)::double as cell_area,  -- ha
    is_sheared::boolean as is_sheared,  -- whether the cells are no rectangles
    edge_depth::integer as edge_depth,  -- cells of edge that are not core
    case
        when map_unit is null then 'the grid has no unit, so the metrics take it to be in metres'
        when is_mercator then 'Mercator distorts areas, so the metrics with a unit are null'
        when metres is null
            then 'the map is in ' || lower(map_unit) || 's, so the metrics with a unit are null'
        when is_sheared then 'the cells are no rectangles, so enn is null'
    end::varchar as caveat  -- null if all is well
from converted
