-- One row per zone, or per run without zones, with FRAGSTATS' landscape metrics.
-- key: run_id, zone
-- nullable: zone
-- optional
with classes as not materialized (
    -- Not from common_metrics, all of whose query would then be planned three times.
    select
        run_id,
        zone,
        value,
        sum(area) as cells,
        sum(perimeter) as fences,
        sum(coalesce(ground_area, area)) as size,
        sum(sum(area)) over of_zone as zone_cells,
        sum(sum(coalesce(ground_area, area))) over of_zone as zone_size
    from regions.regions
    left join regions.region_zones using (run_id, region)
    left join regions.ground_sizes using (run_id, region)
    group by run_id, zone, value
    window of_zone as (partition by run_id, zone)
),

diversity as (
    select
        run_id,
        zone,
        count(*) as richness,
        sum(size / zone_size * ln(zone_size / size)) as shannon,
        sum((size / zone_size) ** 2) as concentration,
        -- Each class's aggregation index, weighted by its share of the cells.
        sum(
            100 * (4 * cells - fences) / nullif(4 * cells - 2 * ceil(2 * sqrt(cells)), 0)
            * cells / zone_cells
        ) as aggregation
    from classes
    group by run_id, zone
),

edges as (
    select
        run_id,
        zone,
        flat + upright as shared_fences,
        flat + upright * aspect as length,  -- in cell widths
        coalesce(ground_length, length) as true_length,
        length / sum(length) over (partition by run_id, zone) as share
    from regions.class_adjacency
    inner join regions.scale using (run_id)
    where value < neighbour  -- each edge once
),

edge_totals as (
    select
        run_id,
        zone,
        sum(shared_fences) as inner_fences,
        sum(true_length) as edge,
        sum(share * ln(1 / share)) as entropy
    from edges
    group by run_id, zone
),

faces as (
    -- The faces that a class's cells share with each class, their own included.
    select
        run_id,
        zone,
        value,
        4 * cells - fences as shared,
        cells / zone_cells as class_share
    from classes
    union all
    select
        run_id,
        zone,
        value,
        flat + upright as shared,
        null as class_share
    from regions.class_adjacency
),

chances as (
    -- That a cell is of one class, and a neighbour of it of a given class.
    select
        run_id,
        zone,
        max(class_share) over of_class * shared / sum(shared) over of_class as chance
    from faces
    window of_class as (partition by run_id, zone, value)
    qualify shared > 0
),

contagion as (
    select
        run_id,
        zone,
        sum(chance * ln(1 / chance)) as disorder
    from chances
    group by run_id, zone
),

landscapes as (
    select
        common.*,
        diversity.* exclude (run_id, zone),
        coalesce(inner_fences, 0) as inner_fences,
        coalesce(edge, 0) as edge,
        entropy,
        disorder,
        nullif(ln(richness), 0) as most_diverse
    from regions.common_metrics as common
    inner join diversity
        on
            common.run_id = diversity.run_id
            and coalesce(common.zone, '') = coalesce(diversity.zone, '')
    left join edge_totals
        on
            common.run_id = edge_totals.run_id
            and coalesce(common.zone, '') = coalesce(edge_totals.zone, '')
    left join contagion
        on
            common.run_id = contagion.run_id
            and coalesce(common.zone, '') = coalesce(contagion.zone, '')
    where value is null
)

select
    run_id,
    zone,  -- null without zones
    size * area_unit as ta,  -- total area, ha
    100 * (1 - disorder / (2 * most_diverse)) as contag,  -- contagion, %
    richness::bigint as pr,  -- patch richness: the number of classes
    100 * richness / (size * area_unit) as prd,  -- patch richness density, per 100 ha
    shannon as shdi,  -- Shannon's diversity index
    1 - concentration as sidi,  -- Simpson's diversity index
    ln(1 / concentration) as msidi,  -- modified Simpson's diversity index
    shannon / most_diverse as shei,  -- Shannon's evenness index
    (1 - concentration) / nullif(1 - 1 / richness, 0) as siei,  -- Simpson's evenness index
    ln(1 / concentration) / most_diverse as msiei,  -- modified Simpson's evenness index
    edge * length_unit as te,  -- total edge between classes, m
    edge * length_unit / (size * area_unit) as ed,  -- edge density, m/ha
    -- The boundary and each inner edge once, over the least perimeter of so many cells.
    (fences - inner_fences) / (2 * ceil(2 * sqrt(cells))) as lsi,  -- landscape shape index
    case
        when richness >= 3 then 100 * entropy / ln(richness * (richness - 1) / 2)
    end as iji,  -- interspersion and juxtaposition index, %
    aggregation as ai,  -- aggregation index, %
    np,
    pd,
    lpi,
    pafrac,
    tca,
    pladj,
    cohesion,
    division,
    mesh,
    split,
    columns('^(area|para|shape|frac|enn)_(mn|sd|cv)$'),
    ndca,
    dcad,
    columns('^(gyrate|circle|contig|core|cai|dcore)_(mn|sd|cv)$'),
    columns('_am$')
from landscapes
inner join regions.scale using (run_id)
