-- One row per row of the map, with the sizes of its cells.
-- key: run_id, row
create table windows.row_sizes (
    run_id varchar,
    row integer,
    cell_area double,  -- m²
    weight bigint,  -- a whole number in proportion to that, so that equal sums are equal
    bottom_face double,  -- m
    side_face double  -- m
)
