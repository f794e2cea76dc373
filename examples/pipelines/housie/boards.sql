-- One row per cell of each board. Each further section of the file is a board.
-- key: board, row, col
select
    section - 1 as board,
    row - min(row) over (partition by section) as row,
    col,
    number
from numbers
where section > 1
