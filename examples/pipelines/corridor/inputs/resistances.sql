-- One row per class that the animal can cross.
create table resistances (
    value integer primary key,
    friction double not null check (friction > 0)  -- for each metre
)
