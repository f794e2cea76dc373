-- One row per zone, or per run without zones, with FRAGSTATS' landscape metrics.
-- key: run_id, zone
-- nullable: zone
-- optional
with diversity as (
    select
        run_id,
        zone,
        count(*) as richness,
        sum(pland / 100 * ln(100 / pland)) as shannon,
        sum((pland / 100) ** 2) as concentration,
        sum(ai * pland / 100) as aggregation
    from regions.class_metrics
    group by run_id, zone
),

edges as (
    select
        run_id,
        zone,
        flat + upright as shared_fences,
        flat + upright * aspect as length,  -- in cell widths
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
        sum(length) as edge,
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
    from regions.common_metrics
    where value is not null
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
        on common.run_id = diversity.run_id and common.zone is not distinct from diversity.zone
    left join edge_totals
        on common.run_id = edge_totals.run_id and common.zone is not distinct from edge_totals.zone
    left join contagion
        on common.run_id = contagion.run_id and common.zone is not distinct from contagion.zone
    where value is null
)

select
    run_id,
    zone,  -- null without zones
    cells * cell_area as ta,  -- total area, ha
    100 * (1 - disorder / (2 * most_diverse)) as contag,  -- contagion, %
    richness::bigint as pr,  -- patch richness: the number of classes
    100 * richness / (cells * cell_area) as prd,  -- patch richness density, per 100 ha
    shannon as shdi,  -- Shannon's diversity index
    1 - concentration as sidi,  -- Simpson's diversity index
    ln(1 / concentration) as msidi,  -- modified Simpson's diversity index
    shannon / most_diverse as shei,  -- Shannon's evenness index
    (1 - concentration) / nullif(1 - 1 / richness, 0) as siei,  -- Simpson's evenness index
    ln(1 / concentration) / most_diverse as msiei,  -- modified Simpson's evenness index
    edge * cell_width as te,  -- total edge between classes, m
    edge * cell_width / (cells * cell_area) as ed,  -- edge density, m/ha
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
    columns('_(mn|sd|cv)$')
from landscapes
inner join regions.scale using (run_id)
