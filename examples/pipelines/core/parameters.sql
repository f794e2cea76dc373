-- Peel a grid, and then measure the regions that are left.
create table parameters (
    occupied varchar default '@',  -- the value of an occupied cell
    threshold integer default 4  -- a cell with fewer occupied neighbours is removed
)
