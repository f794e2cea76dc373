-- One row per generation and living cell. Nothing lives beyond the rim.
-- key: generation, row, col
with recursive living (generation, row, col) as (
    select
        0 as generation,
        row,
        col
    from cells
    cross join parameters
    where value = alive

    union all

    -- A cell lives if three of its neighbours do, or if three do in its block of nine.
    select
        generation + 1 as next_generation,
        row + down as next_row,
        col + across as next_col
    from living
    cross join (values (-1), (0), (1)) as vertical (down)
    cross join (values (-1), (0), (1)) as horizontal (across)
    cross join parameters
    where
        generation < generations
        and next_row between 0 and height - 1
        and next_col between 0 and width - 1
    group by all
    having count(*) - count(*) filter (where down = 0 and across = 0) = 3 or count(*) = 3
)

select * from living
