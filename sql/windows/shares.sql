-- One row per window and class in it.
-- key: run_id, radius, row, col, value
-- optional
with places as (
    -- Each place of each window, also those past the map's rim.
    select
        run_id,
        radius,
        row,
        col,
        down,
        unnest(generate_series(west, east)) as across,
        cols_around
    from windows.cells
    inner join windows.parameters using (run_id)
    inner join windows.spans using (run_id, row)
    where value is not null and col % step = 0
),

seen as (
    select
        own.*,
        other.value,
        count(*) over (partition by own.run_id, radius, own.row, own.col) as full_cells
    from places as own
    left join windows.cells as other
        on
            other.run_id = own.run_id
            and other.row = own.row + down
            and other.col = coalesce(
                (own.col + across + cols_around) % cols_around, own.col + across
            )
),

fenced as (
    -- A face is edge if the cell beyond it is in the window too, and is of another class.
    select
        seen.*,
        weight,
        cell_area,
        side_face * (
            (lag(value) over along != value is true)::integer
            + (lead(value) over along != value is true)::integer
        )
        + case when lag(value) over downward != value then lag(bottom_face) over downward else 0 end
        + case when lead(value) over downward != value then bottom_face else 0 end as edge
    from seen
    inner join windows.row_sizes as sizes
        on sizes.run_id = seen.run_id and sizes.row = seen.row + down
    window
        along as (partition by seen.run_id, radius, seen.row, col, down order by across),
        downward as (partition by seen.run_id, radius, seen.row, col, across order by down)
)

select
    run_id,
    radius::double as radius,
    row::integer as row,
    col::integer as col,
    value::varchar as value,
    count(*)::bigint as cells,
    sum(weight)::bigint as weight,
    sum(cell_area) / 10000 as area_ha,
    sum(edge)::double as edge,  -- m
    full_cells::bigint as full_cells  -- the window's, with no rim and no no-data
from fenced
where value is not null
group by run_id, radius, row, col, value, full_cells
