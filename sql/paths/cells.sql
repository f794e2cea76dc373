-- One row per cell of the grid.
create table cells (
    row integer,
    col integer,
    value double check (value >= 0)  -- its friction; null if it cannot be entered
)
