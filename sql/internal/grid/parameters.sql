-- One row per run: the grid's size and place on the map. These columns follow a pipeline's options.
create table parameters (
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
