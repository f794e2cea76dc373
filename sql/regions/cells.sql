-- One row per cell of the grid.
-- key: run_id, row, col
-- in reading order
create table regions.cells (
    run_id varchar,
    row integer,  -- from 0 at the top
    col integer,  -- from 0 at the left
    value varchar  -- null for no-data
)
