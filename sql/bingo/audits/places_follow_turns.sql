-- The winners of a turn take the next places in order, and all share the first of them.
-- keeps runs apart
with turns as (
    select
        run_id,
        turn,
        sum(count(*)) over (partition by run_id order by turn) as last_due,
        last_due - count(*) + 1 as first_due,
        [min(place), max(place), min(win_order), max(win_order)] as given
    from bingo.wins
    where turn is not null
    group by run_id, turn
)

select *
from turns
where given is distinct from [first_due, first_due, first_due, last_due]
