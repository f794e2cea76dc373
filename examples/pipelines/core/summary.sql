-- One row.
select
    count(*) as islands,
    coalesce(sum(area), 0) as area,
    coalesce(sum(sides), 0) as sides
from islands
