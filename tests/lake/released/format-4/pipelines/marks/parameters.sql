create table parameters (
    wanted varchar default '@'  -- the value to find
)
