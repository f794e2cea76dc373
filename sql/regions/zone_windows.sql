-- One row per zone, with how it lies on the map. Only runs with zones have rows.
-- key: run_id, zone
-- optional
create table regions.zone_windows (
    run_id varchar,
    zone varchar,
    site varchar,
    radius double,
    full_cells bigint,  -- those that it would hold with no rim and no no-data
    row_offset integer,
    col_offset integer,
    attributes varchar  -- JSON
)
