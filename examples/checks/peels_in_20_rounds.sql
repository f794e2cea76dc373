-- Grids that take more than 20 rounds to peel.
-- severity: warn
select rounds
from peel.summary
where rounds > 20
