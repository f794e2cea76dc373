-- One row per run that was given an edge depth other than 1.
-- key: run_id
-- optional
create table regions.edge_depths (
    run_id varchar,
    edge_depth integer  -- in cells
)
