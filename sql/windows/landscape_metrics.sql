-- One row per radius and cell with a value: the landscape in the window around it.
-- key: run_id, radius, row, col
-- stored
-- in reading order
-- not null: cells, coverage, pr, shdi, sidi, te, ed, majority
with classes as (
    select
        *,
        weight / sum(weight) over (partition by run_id, radius, row, col) as share
    from windows.shares
)

select
    run_id,
    radius::double as radius,  -- m
    row::integer as row,
    col::integer as col,
    sum(cells)::bigint as cells,  -- that have data
    sum(cells) / full_cells as coverage,  -- their share of those with no rim or no-data
    count(*)::integer as pr,  -- the number of classes
    sum(share * ln(1 / share)) as shdi,  -- Shannon's diversity index
    1 - sum(share * share) as sidi,  -- Simpson's diversity index
    sum(edge) / 2 as te,  -- total edge between classes, m
    sum(edge) / 2 / sum(area_ha) as ed,  -- edge density, m/ha
    first(value order by weight desc, value asc) as majority  -- of two equals, the first as text
from classes
group by run_id, radius, row, col, full_cells
