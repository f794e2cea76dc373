-- One row per run: its rules, and the grid's size and place on the map.
-- key: run_id
create table peel.parameters (
    run_id varchar,
    occupied varchar,  -- the value of an occupied cell
    threshold integer,  -- a cell with fewer occupied neighbours is accessible
    neighbours integer,  -- 8 or 4
    height integer,
    width integer,
    crs varchar,  -- well-known text; null if the file names none
    map_unit varchar,  -- such as metre or degree; null if the file names none
    origin_x double,  -- the outer corner of cell (0, 0); null without a georeference
    origin_y double,
    x_per_col double,  -- the cell's width on a north-up map
    y_per_col double,
    x_per_row double,
    y_per_row double  -- minus the cell's height on a north-up map
)
