-- One row per region, with FRAGSTATS' patch metrics.
-- key: run_id, region
-- optional
with patches as (
    select
        *,
        area * cell_area as hectares,
        coalesce(map_perimeter, perimeter) * metres as outline,
        -- The least perimeter that so many cells can have.
        2 * ceil(2 * sqrt(area)) as least_perimeter
    from regions.regions
    inner join regions.scale using (run_id)
)

select
    run_id,
    region::bigint as region,
    zone::varchar as zone,  -- null without zones
    value::varchar as value,
    hectares as area_ha,  -- area, ha
    outline as perim,  -- perimeter, m
    outline / hectares as para,  -- perimeter-area ratio, m/ha
    perimeter / least_perimeter as shape,  -- shape index, from 1 for the most compact
    case
        when area = 1 and metres is not null then 1
        else 2 * ln(0.25 * outline) / nullif(round(ln(hectares * 10000), 12), 0)
    end as frac,  -- fractal dimension index
    coalesce(core_cells, 0) * cell_area as core,  -- core area, ha
    100 * coalesce(core_cells, 0) / area as cai,  -- core area index, %
    case when not is_sheared then distance * cell_width end as enn,  -- nearest neighbour, m
    try_cast(value as double) as number  -- the value, if it is a number
from patches
left join regions.region_zones using (run_id, region)
left join regions.cores using (run_id, region)
left join regions.nearest using (run_id, region)
