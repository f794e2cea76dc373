-- One row per radius, cell with a value, and chosen class, also if that is not in the window.
-- key: run_id, radius, row, col, value
-- stored
-- in reading order
-- not null: pland, te, ed
select
    run_id,
    radius::double as radius,  -- m
    row::integer as row,
    col::integer as col,
    chosen.value::varchar as value,
    100 * (coalesce(sum(weight) filter (shares.value = chosen.value), 0) / sum(weight))
        as pland,  -- % of the window
    coalesce(sum(edge) filter (shares.value = chosen.value), 0)
        as te,  -- its edge with other classes, m
    te / sum(area_ha) as ed  -- edge density, m/ha
from windows.shares
inner join windows.classes as chosen using (run_id)
group by run_id, radius, row, col, chosen.value
