-- One row per region of the remaining cells.
-- key: region
select
    region,
    area,
    perimeter,
    sides
from regions.regions(remaining)
