-- One row per region, with FRAGSTATS' patch metrics.
-- key: run_id, region
-- optional
with patches as (
    select
        *,
        coalesce(ground_area, area) as size,
        coalesce(ground_core, core_cells, 0) as core_size,
        size * area_unit as hectares,
        case
            when has_lengths
                then coalesce(ground_perimeter, coalesce(map_perimeter, perimeter) * metres)
        end as outline,
        -- The least perimeter that so many cells can have.
        2 * ceil(2 * sqrt(area)) as least_perimeter,
        case when has_distances then length_unit end as straight_unit
    from regions.regions
    inner join regions.scale using (run_id)
    left join regions.ground_sizes using (run_id, region)
    left join regions.cores using (run_id, region)
    where has_metrics
)

select
    run_id,
    region::bigint as region,
    zone::varchar as zone,  -- null without zones
    value::varchar as value,
    hectares as area_ha,  -- area, ha
    outline as perim,  -- perimeter, m
    outline / nullif(hectares, 0) as para,  -- perimeter-area ratio, m/ha
    perimeter / least_perimeter as shape,  -- shape index, from 1 for the most compact
    case
        when area = 1 and outline is not null then 1
        else 2 * ln(0.25 * outline) / nullif(round(ln(hectares * 10000), 12), 0)
    end as frac,  -- fractal dimension index
    core_size * area_unit as core,  -- core area, ha
    100 * core_size / size as cai,  -- core area index, %
    distance * straight_unit as enn,  -- nearest neighbour, m
    try_cast(value as double) as number,  -- the value, if it is a number
    gyration * straight_unit as gyrate,  -- radius of gyration, m
    case
        when not has_circle then null
        when area = 1 then 0
        else 1 - hectares * 10000 / (pi() * (diameter * straight_unit / 2) ** 2)
    end as circle,  -- related circumscribing circle, from 0 for a disc
    (2 * (4 * area - perimeter) + corner_neighbours) / (12 * area) as contig,  -- contiguity index
    coalesce(separate_cores, 0)::bigint as ncore  -- number of separate cores
from patches
inner join regions.shapes using (run_id, region)
left join regions.region_zones using (run_id, region)
left join regions.nearest using (run_id, region)
