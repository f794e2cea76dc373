-- One row per cell of a zone that is core on the whole map. Only runs with --border have rows.
-- key: run_id, row, col
-- optional
create table regions.map_cores (
    run_id varchar,
    row integer,
    col integer
)
