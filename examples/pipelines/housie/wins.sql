-- One row per board that completes a row or a column.
-- key: board
with completions as (
    -- A line whose cells are all marked is complete on the turn of its last mark.
    select
        *,
        if(bool_and(turn is not null) over its_row, max(turn) over its_row, null) as row_turn,
        if(bool_and(turn is not null) over its_col, max(turn) over its_col, null) as col_turn
    from marks
    window
        its_row as (partition by board, row),
        its_col as (partition by board, col)
),

settled as (
    select
        *,
        min(least(row_turn, col_turn)) over (partition by board) as winning_turn
    from completions
)

select
    board,
    winning_turn,
    sum(if(settled.turn <= winning_turn, 0, settled.number)) * draws.number as score,
    row_number() over (order by winning_turn, board) as win_order
from settled
inner join draws on winning_turn = draws.turn
group by board, winning_turn, draws.number
