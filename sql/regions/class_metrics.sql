-- One row per zone and value, with FRAGSTATS' class metrics.
-- key: run_id, zone, value
-- nullable: zone
-- optional
with edges as (
    select
        run_id,
        zone,
        value,
        flat + upright as shared_fences,
        flat + upright * aspect as length,  -- in cell widths
        coalesce(ground_length, length) as true_length,
        length / sum(length) over (partition by run_id, zone, value) as share
    from regions.class_adjacency
    inner join regions.scale using (run_id)
),

edge_totals as (
    select
        run_id,
        zone,
        value,
        sum(shared_fences) as shared_fences,
        sum(true_length) as edge,
        sum(share * ln(1 / share)) as entropy
    from edges
    group by run_id, zone, value
),

classes as (
    select
        common.*,
        coalesce(edge, 0) as edge,
        entropy,
        cells / zone_cells as share,
        count(*) over of_zone as richness,
        sum(fences - coalesce(shared_fences, 0)) over of_zone as boundary,
        -- The most is that of scattered cells, or of a class in which all others are scattered.
        least(4 * cells, 4 * (zone_cells - cells) + boundary) as most_fences,
        -- The least perimeter that so many cells can have.
        2 * ceil(2 * sqrt(cells)) as least_fences,
        -- The faces that its cells share, as a part of the most that they could.
        (4 * cells - fences) / nullif(4 * cells - least_fences, 0) as aggregation
    from regions.common_metrics as common
    left join edge_totals
        on
            common.run_id = edge_totals.run_id
            and coalesce(common.zone, '') = coalesce(edge_totals.zone, '')
            and common.value = edge_totals.value
    where common.value is not null
    window of_zone as (partition by common.run_id, common.zone)
)

select
    run_id,
    zone,  -- null without zones
    value,
    size * area_unit as ca,  -- class area, ha
    100 * (size / zone_size) as pland,  -- % of the landscape
    100 * core_size / zone_size as cpland,  -- core area, % of the landscape
    case
        when aggregation < share and share < 0.5 then (aggregation - share) / share
        else (aggregation - share) / nullif(1 - share, 0)
    end as clumpy,  -- clumpiness index, from -1 to 1
    edge * length_unit as te,  -- total edge with other classes, m
    edge * length_unit / (zone_size * area_unit) as ed,  -- edge density, m/ha
    fences / least_fences as lsi,  -- landscape shape index, from 1
    case
        when richness >= 3 then 100 * entropy / ln(richness - 1)
    end as iji,  -- interspersion and juxtaposition index, %
    100 * aggregation as ai,  -- aggregation index, %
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
    try_cast(value as double) as number,  -- the value, if it is a number
    (fences - least_fences) / nullif(most_fences - least_fences, 0) as nlsi,  -- normalised lsi
    ndca,
    dcad,
    columns('^(gyrate|circle|contig|core|cai|dcore)_(mn|sd|cv)$'),
    columns('_am$')
from classes
inner join regions.scale using (run_id)
