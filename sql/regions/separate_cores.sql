-- One row per separate core: core cells of a region that touch, also by a corner.
-- key: run_id, row, col
-- optional
select
    run_id,
    first_row::integer as row,  -- of its first cell
    first_col::integer as col,
    region::bigint as region,
    count(*)::bigint as cells,
    sum(ground_area)::double as ground_area  -- m²; only on the ellipsoid
from regions.core_cells
group by run_id, first_row, first_col, region
