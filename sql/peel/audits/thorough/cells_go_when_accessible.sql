-- A cell is accessible in its round and not in the round before; a survivor never is.
with fates as (
    select
        row,
        col,
        round,
        coalesce(round::double, 'infinity') as leaves
    from occupied
    left join removals using (run_id, row, col)
),

support as (
    select
        cell.row,
        cell.col,
        cell.round,
        count(*) filter (where neighbour.leaves >= cell.leaves) as at_the_time,
        count(*) filter (where neighbour.leaves >= cell.leaves - 1) as a_round_earlier
    from fates as cell
    cross join offsets as step
    left join fates as neighbour
        on neighbour.row = cell.row + step.down and neighbour.col = cell.col + step.across
    group by all
)

select support.*
from support
cross join parameters
where
    (round is null and at_the_time < threshold)
    or (round >= 1 and at_the_time >= threshold)
    or (round > 1 and a_round_earlier < threshold)
