-- One row per radius, row with windows, and row that those reach: the shape of the windows.
-- key: run_id, radius, row, down
create table windows.spans (
    run_id varchar,
    radius double,  -- m
    row integer,
    down integer,  -- rows from the window's own cell
    west integer,  -- columns from that cell to the first
    east integer  -- and to the last
)
