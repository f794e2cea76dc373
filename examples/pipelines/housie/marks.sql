-- One row per cell of each board.
-- key: board, row, col
select
    board,
    row,
    col,
    number,
    min(turn) as turn  -- on which its number is first drawn; null if it never is
from boards
left join draws using (number)
group by all
