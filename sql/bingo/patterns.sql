-- One row per cell of each line that can win.
-- key: run_id, line, row, col
create table bingo.patterns (
    run_id varchar,
    line varchar,  -- such as row 0, column 4, diagonal down, corners, full or mask 1
    line_order integer,  -- from 1; orders the lines that are completed on one turn
    row integer,
    col integer
)
