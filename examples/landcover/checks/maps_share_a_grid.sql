-- Two successive maps differ in size, origin, cell size or coordinate system.
select
    from_year,
    to_year
from models.year_pairs
where not is_on_one_grid
