-- One row. The scores are null if no board wins.
select
    count(*) as winners,
    arg_min(score, win_order) as first_score,
    arg_max(score, win_order) as last_score
from wins
