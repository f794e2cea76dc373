-- The rules of Conway's Game of Life.
create table parameters (
    alive varchar default '#',  -- the value of a cell that lives at the start
    generations integer default 10,  -- how many to play
    check (generations >= 0)
)
