-- One row per run that was given an edge depth other than 1.
-- key: run_id
-- optional
select
    run_id,
    edge_depth::integer as edge_depth  -- in cells
from regions.parameters
where edge_depth != 1
