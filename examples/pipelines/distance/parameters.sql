-- What to measure the distance to.
create table parameters (
    target varchar not null  -- a value of the map, or a class of --classes
)
