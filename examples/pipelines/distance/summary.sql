-- One row.
select
    round(avg(metres), 1) as mean_metres,
    round(max(metres), 1) as most_metres
from distances
