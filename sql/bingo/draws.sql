-- One row per draw, repeats included.
-- key: run_id, turn
create table bingo.draws (
    run_id varchar,
    turn integer,  -- from 1
    value bigint
)
