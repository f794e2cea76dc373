-- One row per run: its rules, and the grid's size and place on the map.
-- key: run_id
-- default: edge_depth = 1
create table regions.parameters (
    run_id varchar,
    connectivity integer,  -- 4 or 8
    height integer,
    width integer,
    crs varchar,  -- well-known text; null if the file names none
    map_unit varchar,  -- such as metre or degree; null if the file names none
    origin_x double,  -- the outer corner of cell (0, 0); null without a georeference
    origin_y double,
    x_per_col double,  -- the cell's width on a north-up map
    y_per_col double,
    x_per_row double,
    y_per_row double,  -- minus the cell's height on a north-up map
    edge_depth integer  -- cells of edge that are not core
)
