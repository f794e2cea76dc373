-- The rules of a flood that spreads from cell to cell, by their sides.
create table parameters (
    source varchar not null,  -- the value of the cells at which it starts
    barrier varchar  -- the value of the cells that stay dry, as do those with no data
)
