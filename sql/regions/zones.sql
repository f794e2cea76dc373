-- One row per zone, also if it has no cells. Only runs with zones have rows.
-- key: run_id, zone
-- optional
with facts as (
    -- A union and no join, because a run from before 0.3 has no windows.
    select
        run_id,
        zone,
        area
    from regions.region_zones
    inner join regions.regions using (run_id, region)
    union all by name
    select
        run_id,
        zone,
        site,
        radius,
        full_cells,
        row_offset,
        col_offset,
        attributes,
        0 as area
    from regions.zone_windows
)

select
    run_id,
    zone::varchar as zone,
    max(site)::varchar as site,  -- null without --radius
    max(radius)::double as radius,  -- m
    sum(area)::bigint as cells,  -- that have data
    case
        when sum(area) = 0 then 0
        else sum(area) / max(full_cells)
    end::double as coverage,  -- its share of the cells that it would hold with no rim or no-data
    coalesce(max(row_offset), 0)::integer as row_offset,  -- add it to a row to get the map's
    coalesce(max(col_offset), 0)::integer as col_offset,  -- both are 0 without --cut-out
    max(attributes)::varchar as attributes  -- the other columns of its row in --zones, as JSON
from facts
group by run_id, zone
