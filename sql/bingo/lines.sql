-- One row per line of each board, with the turn that completes it.
-- key: run_id, board, line
with progress as (
    select
        run_id,
        board,
        line,
        line_order,
        -- Blanks are in no line, and free cells alone do not make one.
        bool_and(turn is not null or kind = 'blank') and bool_or(kind = 'number') as completed,
        max(turn) as last_mark
    from bingo.marks
    inner join bingo.cells using (run_id, board, row, col)
    inner join bingo.patterns using (run_id, row, col)
    group by run_id, board, line, line_order
)

select
    run_id,
    board::bigint as board,
    line::varchar as line,
    (case when completed then last_mark end)::integer as turn,  -- null if never complete
    line_order::integer as line_order
from progress
