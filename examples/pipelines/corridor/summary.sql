-- One row.
select
    count(*) as cells,
    round(min(cost)) as least_cost
from corridor
