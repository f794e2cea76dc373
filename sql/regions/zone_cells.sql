-- One row per cell that has a value, with its zone. Only runs with zones have rows.
-- key: run_id, row, col
-- optional
create table regions.zone_cells (
    run_id varchar,
    row integer,
    col integer,
    zone varchar
)
