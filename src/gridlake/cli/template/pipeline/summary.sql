-- One row, with the figures that are printed.
select
    count(*) as cells,
    max(found) as most
from nearby
