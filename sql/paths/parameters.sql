-- One row per run: its rules, and the grid's size and place on the map.
create table parameters (
    neighbours integer not null default 8,  -- 8, or 4 to leave out the steps across corners
    -- 'mean': a step costs its length times the mean of its two cells' friction.
    -- 'enter': it costs the friction of the cell that it enters.
    charge varchar not null default 'mean',  -- mean or enter
    planar boolean not null default false,  -- measure on the map's plane, however that distorts
    check (neighbours in (8, 4)),
    check (charge in ('mean', 'enter'))
)
