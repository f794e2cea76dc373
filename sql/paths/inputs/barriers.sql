-- One row per step that is forbidden, in that one direction.
-- optional
create table barriers (
    row integer not null,  -- of the cell that the step would leave
    col integer not null,
    down integer not null check (down between -1 and 1),
    across integer not null check (across between -1 and 1)
)
