-- One row per two successive years and two classes. Maps that are not on one grid are left out.
-- key: from_year, from_class, to_class
-- stored
select
    from_year,
    to_year,
    earlier.value as from_class,
    later.value as to_class,
    count(*) as cells,
    round(count(*) * cell_area, 2) as hectares
from models.year_pairs
inner join regions.cells as earlier on earlier.run_id = from_run
inner join regions.cells as later
    on later.run_id = to_run and later.row = earlier.row and later.col = earlier.col
inner join regions.scale on scale.run_id = from_run
where is_on_one_grid and earlier.value is not null and later.value is not null
group by from_year, to_year, from_class, to_class, cell_area
order by from_year, from_class, to_class
