-- One row per row of the grid and step to one of the 8 neighbours, with its length between centres.
-- key: row, down, across
create table step_lengths (
    row integer,  -- that of the cell which the step leaves
    down integer,
    across integer,
    metres double,  -- on the ground; null if that cannot be known within 2%
    planar_metres double,  -- on the map's plane, however that distorts; the same for degrees
    caveat varchar  -- why metres is null
)
