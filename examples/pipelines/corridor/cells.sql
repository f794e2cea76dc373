-- One row per cell of the land-cover map.
create table cells (
    row integer,
    col integer,
    value integer
)
