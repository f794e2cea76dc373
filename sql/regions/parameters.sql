-- One row per run: its rules, and the grid's size and place on the map.
-- key: run_id
-- default: edge_depth = 1
-- default: is_cut_out = false
-- default: is_planar = false
-- default: has_border = false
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
    edge_depth integer,  -- cells of edge that are not core; null if that is a length
    edge_metres double,  -- that length
    is_cut_out boolean,  -- if so, height and width are those of a sheet of zones: see zones
    projection varchar,  -- crs in one spelling, to compare; null before 0.3, as are the rest
    measured_on varchar,  -- plane, ellipsoid, or cells if the map does not tell their size
    metres_per_unit double,  -- on the plane
    radians_per_col double,  -- of longitude, on the ellipsoid
    semi_major double,  -- the ellipsoid's, m
    eccentricity_squared double,
    is_planar boolean,  -- whether --planar chose the plane
    refusal varchar,  -- why the run has no metrics; null if it has
    has_border boolean,  -- whether --border had the cores judged on the whole map
    bare_projection varchar,  -- projection without its datum; null before 0.5, as are the rest
    datum_shift_x double,  -- how far the map's middle would move on WGS 84, in map units
    datum_shift_y double,
    area_scale double,  -- see scale; this and the rest are null if the map needs no scale
    width_scale double,
    height_scale double,
    has_distances boolean,
    has_circle boolean,
    distortion varchar  -- what the scale leaves null, and why
)
