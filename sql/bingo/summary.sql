-- One row per run. First and last are by win_order, and null if no board wins.
-- key: run_id
-- stored
-- revision: 2
-- keeps runs apart
select
    run_id,
    count(*)::bigint as boards,
    count(win_order)::bigint as winners,
    arg_min(board, win_order)::bigint as first_board,
    arg_min(score, win_order)::bigint as first_score,  -- part 1
    arg_max(board, win_order)::bigint as last_board,
    arg_max(score, win_order)::bigint as last_score  -- part 2
from bingo.wins
group by run_id
