-- One row per zone and class of the run, also if that class is not in the zone.
-- key: run_id, zone, value
-- optional
--
-- A class that is absent has 0. A zone with no data has null, since nothing is known of it.
select
    run_id,
    zone::varchar as zone,
    value::varchar as value,
    site,
    radius,
    coverage,
    case when zones.cells > 0 then coalesce(columns('^(ca|pland|np|pd|lpi)$'), 0) end as "\1",
    case
        when zones.cells > 0 and (has_lengths or area_scale is null)
            then coalesce(columns('^(te|ed)$'), 0)
    end as "\1",  -- noqa: AL08
    case when zones.cells > 0 then coalesce(columns('^(tca|cpland)$'), 0) end as "\1"  -- noqa: AL08
from regions.zones
inner join regions.classes using (run_id)
inner join regions.scale using (run_id)
left join (
    select run_id, zone, value, ca, pland, np, pd, lpi, te, ed, tca, cpland  -- noqa: LT09
    from regions.class_metrics
) as metrics using (run_id, zone, value)
where has_metrics
