select *
from offers
left join costs using (run_id, row, col)
where offers.cost < coalesce(costs.cost, 'infinity')
