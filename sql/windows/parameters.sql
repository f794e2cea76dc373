-- One row per run: its rules, and the grid's size and place on the map.
create table parameters (
    step integer,  -- only every so many rows and columns have windows
    square boolean,  -- whether the windows are squares
    cols_around integer  -- the columns that would go round the earth; null on the plane
)
