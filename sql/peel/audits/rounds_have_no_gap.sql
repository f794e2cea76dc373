-- Rounds run from 1 to the summary's last, and each removes something.
with seen as (
    select distinct round from peel.removals
)

select
    rounds,
    (select count(*) from seen) as rounds_seen,
    (select coalesce(max(round), 0) from seen) as last_round
from peel.summary
where rounds != rounds_seen or rounds != last_round
