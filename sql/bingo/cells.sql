-- One row per cell of each board.
-- key: run_id, board, row, col
-- in reading order
create table bingo.cells (
    run_id varchar,
    board bigint,  -- from 1, by position in the file
    row integer,  -- from 0 at the top
    col integer,  -- from 0 at the left
    value bigint,  -- null if free or blank
    kind varchar  -- number, free or blank
)
