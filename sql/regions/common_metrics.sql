-- One row per zone and value, and one with a null value for each whole zone: the metrics that
-- have one formula for a class and for a landscape.
-- key: run_id, zone, value
-- nullable: zone, value
-- optional
with sizes as (
    select
        run_id,
        region,
        area,
        perimeter,
        coalesce(map_perimeter, perimeter) as outline
    from regions.regions
),

totals as (
    select
        run_id,
        zone,
        value,
        count(*) as patches,
        sum(area) as cells,
        sum(perimeter) as fences,
        max(area) as largest,
        sum(area::double * area) as squares,
        sum(perimeter * sqrt(area)) as weighted_fences,
        sum(cai * area) / 100 as core_cells,
        stddev_pop(area) / avg(area) as area_spread,
        -- The slope is undefined unless both vary.
        case
            when min(area) < max(area) and min(outline) < 0.999999999 * max(outline)
                then regr_slope(ln(area), ln(outline))
        end as slope,
        avg(area_ha) as area_mn,
        stddev_pop(area_ha) as area_sd,
        avg(para) as para_mn,
        stddev_pop(para) as para_sd,
        avg(shape) as shape_mn,
        stddev_pop(shape) as shape_sd,
        avg(frac) as frac_mn,
        stddev_pop(frac) as frac_sd,
        avg(enn) as enn_mn,
        stddev_pop(enn) as enn_sd,
        max(sum(area)) over (partition by run_id, zone) as zone_cells
    from regions.patch_metrics
    inner join sizes using (run_id, region)
    group by grouping sets ((run_id, zone, value), (run_id, zone))
)

select
    run_id,
    zone::varchar as zone,  -- null without zones
    value::varchar as value,
    cells::bigint as cells,
    fences::bigint as fences,
    zone_cells::bigint as zone_cells,  -- no-data left out
    core_cells,
    patches::bigint as np,  -- number of patches
    100 * patches / (zone_cells * cell_area) as pd,  -- patch density, per 100 ha
    100 * largest / zone_cells as lpi,  -- largest patch index, %
    case
        when patches >= 10 then 2 / nullif(slope, 0)
    end as pafrac,  -- perimeter-area fractal dimension; null under 10 patches
    core_cells * cell_area as tca,  -- total core area, ha
    100 * (4 * cells - fences) / (4 * cells) as pladj,  -- like adjacencies, % of cell faces
    100 * (1 - fences / weighted_fences)
    / nullif(1 - 1 / sqrt(zone_cells), 0) as cohesion,  -- patch cohesion index, %
    1 - squares / zone_cells ** 2 as division,  -- landscape division index, from 0 to 1
    squares / zone_cells * cell_area as mesh,  -- effective mesh size, ha
    zone_cells ** 2 / squares as split,  -- splitting index
    area_mn,  -- mean patch area, ha
    area_sd,  -- its standard deviation in the population, ha
    100 * area_spread as area_cv,  -- its coefficient of variation, %
    para_mn,  -- m/ha
    para_sd,  -- m/ha
    100 * para_sd / para_mn as para_cv,  -- %
    shape_mn,
    shape_sd,
    100 * shape_sd / shape_mn as shape_cv,  -- %
    frac_mn,
    frac_sd,
    100 * frac_sd / nullif(frac_mn, 0) as frac_cv,  -- %
    enn_mn,  -- m
    enn_sd,  -- m
    100 * enn_sd / enn_mn as enn_cv  -- %
from totals
inner join regions.scale using (run_id)
