-- One row per cell with data, if the map has the target at all. distances.py fills it.
-- key: row, col
create table distances (
    row integer,
    col integer,
    metres double  -- straight, from its centre to that of the nearest target cell
)
