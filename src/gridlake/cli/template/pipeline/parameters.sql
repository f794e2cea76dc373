-- Each column is an option. Give one with --set, or as a key of a job.
create table parameters (
    wanted varchar default '#',  -- the value of the cells to count
    reach integer default 1,  -- how many cells to look in each direction
    check (reach >= 1)
)
