-- One row per cell that can be entered.
-- key: run_id, row, col
-- keeps runs apart
select
    run_id,
    row::integer as row,
    col::integer as col,
    value::double as friction
from cells
where isfinite(value)
