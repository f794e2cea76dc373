-- One row per zone and value, with FRAGSTATS' class metrics.
-- key: run_id, zone, value
-- nullable: zone
-- optional
with edges as (
    select
        run_id,
        zone,
        value,
        flat + upright * aspect as length,  -- in cell widths
        length / sum(length) over (partition by run_id, zone, value) as share
    from regions.class_adjacency
    inner join regions.scale using (run_id)
),

edge_totals as (
    select
        run_id,
        zone,
        value,
        sum(length) as edge,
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
        count(*) over (partition by common.run_id, common.zone) as richness,
        -- The least perimeter that so many cells can have.
        2 * ceil(2 * sqrt(cells)) as least_fences,
        -- The faces that its cells share, as a part of the most that they could.
        (4 * cells - fences) / nullif(4 * cells - least_fences, 0) as aggregation
    from regions.common_metrics as common
    left join edge_totals
        on
            common.run_id = edge_totals.run_id
            and common.zone is not distinct from edge_totals.zone
            and common.value = edge_totals.value
    where common.value is not null
)

select
    run_id,
    zone,  -- null without zones
    value,
    cells * cell_area as ca,  -- class area, ha
    100 * share as pland,  -- % of the landscape
    100 * core_cells / zone_cells as cpland,  -- core area, % of the landscape
    case
        when aggregation < share and share < 0.5 then (aggregation - share) / share
        else (aggregation - share) / nullif(1 - share, 0)
    end as clumpy,  -- clumpiness index, from -1 to 1
    edge * cell_width as te,  -- total edge with other classes, m
    edge * cell_width / (zone_cells * cell_area) as ed,  -- edge density, m/ha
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
    columns('_(mn|sd|cv)$'),
    try_cast(value as double) as number  -- the value, if it is a number
from classes
inner join regions.scale using (run_id)
