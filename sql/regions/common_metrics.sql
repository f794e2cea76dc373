-- One row per zone and value, and one with a null value for each whole zone: the metrics that
-- have one formula for a class and for a landscape.
-- key: run_id, zone, value
-- nullable: zone, value
-- optional
with patches as (
    -- Each patch twice: in its class, and in its landscape.
    select
        metrics.* exclude (area_ha, value),
        unnest([metrics.value, null]) as value,
        area_ha as area,
        regions.area as cells,
        perimeter as fences,
        coalesce(ground_area, regions.area) as size,  -- in the area_unit of scale
        coalesce(ground_perimeter, map_perimeter, perimeter) as outline
    from regions.patch_metrics as metrics
    inner join regions.regions using (run_id, region)
    left join regions.ground_sizes using (run_id, region)
),

totals as (
    select
        run_id,
        zone,
        value,
        count(*) as patches,
        sum(cells) as all_cells,
        sum(fences) as all_fences,
        sum(size) as all_size,
        max(size) as largest,
        sum(size * size) as squares,
        sum(fences * sqrt(cells)) as weighted_fences,
        sum(cai * size) / 100 as core_size,
        sum(ncore) as ndca,
        stddev_pop(size) / avg(size) as area_spread,
        -- The slope is undefined unless both vary.
        case
            when min(size) < 0.999999999 * max(size) and min(outline) < 0.999999999 * max(outline)
                then regr_slope(ln(size), ln(outline))
        end as slope,
        avg(columns('^(area|para|shape|frac|enn|gyrate|circle|contig|core|cai)$')) as "\1_mn",
        stddev_pop(columns('^(area|para|shape|frac|enn|gyrate|circle|contig|core|cai)$'))
            as "\1_sd",
        sum(size * columns('^(area|para|shape|frac|enn|gyrate|circle|contig|core|cai)$'))
            as "\1_total",
        sum(size) filter (where enn is not null) as size_with_enn,
        sum(size) filter (where frac is not null) as size_with_frac
    from patches
    group by run_id, zone, value
),

core_totals as (
    select
        run_id,
        zone,
        value,
        sum(cells) as core_cells,
        avg(coalesce(ground_area, cells)) as mean_size,
        stddev_pop(coalesce(ground_area, cells)) as spread
    from regions.separate_cores
    inner join regions.regions using (run_id, region)
    left join regions.region_zones using (run_id, region)
    group by grouping sets ((run_id, zone, value), (run_id, zone))
),

wholes as (
    select
        run_id,
        zone,
        sum(area) as zone_cells,
        sum(coalesce(ground_area, area)) as zone_size
    from regions.regions
    left join regions.region_zones using (run_id, region)
    left join regions.ground_sizes using (run_id, region)
    group by run_id, zone
),

landscapes as (
    -- No zone and no value is empty text. A join that took null for a key would be far slower.
    select
        totals.* rename (all_cells as cells, all_fences as fences, all_size as size),
        core_totals.* exclude (run_id, zone, value),
        zone_cells,
        case when all_cells = zone_cells then all_size else wholes.zone_size end as zone_size
    from totals
    inner join wholes
        on totals.run_id = wholes.run_id and coalesce(totals.zone, '') = coalesce(wholes.zone, '')
    left join core_totals
        on
            totals.run_id = core_totals.run_id
            and coalesce(totals.zone, '') = coalesce(core_totals.zone, '')
            and coalesce(totals.value, '') = coalesce(core_totals.value, '')
)

select
    run_id,
    zone::varchar as zone,  -- null without zones
    value::varchar as value,
    cells::bigint as cells,
    fences::bigint as fences,
    zone_cells::bigint as zone_cells,  -- no-data left out
    coalesce(core_cells, 0)::double as core_cells,
    patches::bigint as np,  -- number of patches
    100 * patches / (zone_size * area_unit) as pd,  -- patch density, per 100 ha
    100 * largest / zone_size as lpi,  -- largest patch index, %
    case
        -- It needs no unit, but it does need lengths that are in proportion to the true ones.
        when patches >= 10 and (has_lengths or area_scale is null) then 2 / nullif(slope, 0)
    end as pafrac,  -- perimeter-area fractal dimension; null under 10 patches
    core_size * area_unit as tca,  -- total core area, ha
    100 * (4 * cells - fences) / (4 * cells) as pladj,  -- like adjacencies, % of cell faces
    100 * (1 - fences / weighted_fences)
    / nullif(1 - 1 / sqrt(zone_cells), 0) as cohesion,  -- patch cohesion index, %
    1 - squares / zone_size ** 2 as division,  -- landscape division index, from 0 to 1
    squares / zone_size * area_unit as mesh,  -- effective mesh size, ha
    zone_size ** 2 / squares as split,  -- splitting index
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
    100 * enn_sd / nullif(enn_mn, 0) as enn_cv,  -- %
    size::double as size,  -- in the area_unit of scale
    zone_size::double as zone_size,
    core_size::double as core_size,
    ndca::bigint as ndca,  -- number of disjunct core areas
    100 * ndca / (zone_size * area_unit) as dcad,  -- their density, per 100 ha
    gyrate_mn,  -- m
    gyrate_sd,  -- m
    100 * gyrate_sd / nullif(gyrate_mn, 0) as gyrate_cv,  -- %
    circle_mn,
    circle_sd,
    100 * circle_sd / nullif(circle_mn, 0) as circle_cv,  -- %
    contig_mn,
    contig_sd,
    100 * contig_sd / nullif(contig_mn, 0) as contig_cv,  -- %
    core_mn,  -- ha
    core_sd,  -- ha
    100 * core_sd / nullif(core_mn, 0) as core_cv,  -- %
    cai_mn,  -- %
    cai_sd,  -- %
    100 * cai_sd / nullif(cai_mn, 0) as cai_cv,  -- %
    mean_size * area_unit as dcore_mn,  -- the mean area of a separate core, ha; null with none
    spread * area_unit as dcore_sd,  -- ha
    100 * spread / mean_size as dcore_cv,  -- %
    area_total / size as area_am,  -- the mean with each patch weighted by its area, ha
    gyrate_total / size as gyrate_am,  -- m
    shape_total / size as shape_am,
    frac_total / size_with_frac as frac_am,
    para_total / size as para_am,  -- m/ha
    circle_total / size as circle_am,
    contig_total / size as contig_am,
    core_total / size as core_am,  -- ha
    cai_total / size as cai_am,  -- %
    enn_total / size_with_enn as enn_am  -- m
from landscapes
inner join regions.scale using (run_id)
