-- One row per row of a map that is measured on the ellipsoid. Other maps have none.
-- key: run_id, row
-- optional
create table regions.row_sizes (
    run_id varchar,
    row integer,  -- of the map
    cell_area double,  -- m²
    top_face double,  -- m, towards the row before
    bottom_face double,  -- m
    side_face double,  -- m
    top double,  -- the reduced latitude of the top face, in radians
    middle double,  -- that of the cells' centres
    bottom double
)
