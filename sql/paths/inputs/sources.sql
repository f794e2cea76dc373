-- One row per cell at which paths start: those of a second grid that have data and are not 0.
create table sources (
    row integer,
    col integer
)
