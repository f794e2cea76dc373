-- Each seed starts as its own label.
select distinct
    seed,
    seed as label
from seeds
