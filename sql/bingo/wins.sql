-- One row per board. All but `board` is null for one that never wins.
-- key: run_id, board
-- stored
with winners as (
    -- A board wins with the line that brings it to the number it needs.
    select
        run_id,
        board,
        turn,
        line
    from bingo.lines
    inner join bingo.parameters using (run_id)
    where turn is not null
    qualify row_number() over (partition by run_id, board order by turn, line_order) = need
),

ranked as (
    select
        winners.*,
        draws.value as number,
        rank() over (partition by run_id order by turn) as place,
        row_number() over (partition by run_id order by turn, board) as win_order
    from winners
    inner join bingo.draws using (run_id, turn)
),

boards as (
    select
        run_id,
        board,
        sum(if(marks.turn <= winners.turn, 0, coalesce(value, 0))) as unmarked
    from bingo.marks
    left join winners using (run_id, board)
    group by run_id, board
)

select
    run_id,
    board::bigint as board,
    turn::integer as turn,
    number::bigint as number,  -- drawn on that turn
    line::varchar as line,  -- the line that won
    if(turn is null, null, unmarked)::bigint as unmarked_sum,
    (unmarked * number)::bigint as score,
    place::bigint as place,  -- shared by boards that win on one turn: 1, 1, 3
    win_order::bigint as win_order  -- place, with ties broken by board
from boards
left join ranked using (run_id, board)
