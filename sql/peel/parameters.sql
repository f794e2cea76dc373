-- One row per run: its rules, and the grid's size and place on the map.
create table parameters (
    occupied varchar default '@',  -- the value of an occupied cell
    threshold integer default 4,  -- a cell with fewer occupied neighbours is accessible
    neighbours integer default 8,  -- 8 or 4
    check (threshold >= 0),
    check (neighbours in (8, 4))
)
