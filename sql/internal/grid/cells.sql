-- One row per cell of the grid.
-- key: row, col
-- in reading order
-- revision: 5
create table cells (
    row integer,  -- from 0 at the top
    col integer,  -- from 0 at the left
    value varchar  -- null for no-data
)
