-- One row.
select nullif(count(*), 0) - 1 as steps  -- null if there is no route
from walked
