-- One row per run: its rules, and the number and shape of its boards.
-- key: run_id
create table bingo.parameters (
    run_id varchar,
    need integer,  -- the lines that a board needs to win
    boards bigint,
    height integer,
    width integer
)
