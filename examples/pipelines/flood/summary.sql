-- One row.
select
    count(*) as flooded,
    max(steps) as farthest
from flooded
