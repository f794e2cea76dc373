-- One row per region that has a core: cells that lie deeper within it than the edge depth.
-- key: run_id, region
-- optional
select
    run_id,
    region::bigint as region,
    sum(cells)::bigint as core_cells,
    sum(ground_area)::double as ground_core,  -- m²; only on the ellipsoid
    count(*)::bigint as separate_cores
from regions.separate_cores
group by run_id, region
