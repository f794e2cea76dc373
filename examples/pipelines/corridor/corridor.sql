-- One row per cell that a nearly cheapest way between the two patches can pass through.
-- key: row, col
select
    row,
    col,
    from_home.cost + from_goal.cost as cost  -- of the cheapest way through this cell
from paths.costs(frictions, sources := home) as from_home
inner join paths.costs(frictions, sources := goal) as from_goal using (row, col)
cross join parameters
qualify
    from_home.cost + from_goal.cost <= (1 + detour) * min(from_home.cost + from_goal.cost) over ()
