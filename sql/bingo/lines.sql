-- One row per line of each board, with the turn that completes it.
-- key: run_id, board, line
with progress as (
    select
        run_id,
        board,
        line_order,
        -- A blank holds no line back, and a number that is never drawn holds it back for ever.
        max(case when kind = 'blank' then 0 else coalesce(turn, 2147483647) end) as last_mark
    from bingo.marks
    inner join bingo.patterns using (run_id, row, col)
    group by run_id, board, line_order
),

names as (
    select distinct
        run_id,
        line_order,
        line
    from bingo.patterns
)

select
    run_id,
    board::bigint as board,
    line::varchar as line,
    -- Free cells and blanks alone make no line.
    nullif(nullif(last_mark, 2147483647), 0)::integer as turn,  -- null if never complete
    line_order::integer as line_order
from progress
inner join names using (run_id, line_order)
