-- One row per cell of each board, with the turn that marks it.
-- key: run_id, board, row, col
with first_draws as (
    -- A repeated draw marks nothing new.
    select
        run_id,
        value,
        turn
    from bingo.draws
    qualify row_number() over (partition by run_id, value order by turn) = 1
)

select
    run_id,
    board::bigint as board,
    row::integer as row,
    col::integer as col,
    (case kind when 'free' then 0 else turn end)::integer as turn,  -- 0 if free, null if never
    value::bigint as value,  -- null if free or blank
    kind::varchar as kind  -- number, free or blank
from bingo.cells
left join first_draws using (run_id, value)
