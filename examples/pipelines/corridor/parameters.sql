-- The land through which an animal can travel between the two largest patches of its habitat.
create table parameters (
    habitat integer not null,  -- the value of its cells
    detour double default 0.05  -- how much dearer than the best a way may be, as a share
)
