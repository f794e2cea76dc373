-- One row per row of the grid and direction in which a step may leave it.
-- key: run_id, row, down, across
-- stored
select
    run_id,
    row::integer as row,
    down::integer as down,
    across::integer as across,
    case
        when charge = 'enter' then null
        else coalesce(
            case when planar then planar_metres else metres end,
            error(replace(caveat, '--planar', 'the option planar = true'))
        )
    end::double as length  -- m; null if charge is 'enter'
from step_lengths
inner join parameters using (run_id)
where neighbours = 8 or down = 0 or across = 0
