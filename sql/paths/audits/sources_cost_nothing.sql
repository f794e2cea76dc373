select *
from sources
inner join passable using (run_id, row, col)
left join costs using (run_id, row, col)
where cost is distinct from 0
