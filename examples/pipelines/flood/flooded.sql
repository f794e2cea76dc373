-- One row per cell that the water reaches. flooded.toml has the loop that fills `wet`.
-- key: row, col
select
    row,
    col,
    steps  -- from the nearest source
from wet
