-- One row per cell of a shortest route, which is followed back from its end.
-- key: row, col
with recursive way_back as materialized (
    select * from paths.steps(floor, sources := entrance, neighbours := 4, charge := 'enter')
),

followed as (
    select
        row,
        col
    from cells
    semi join way_back using (row, col)
    where value = 'E'

    union all

    select
        row + down as row,
        col + across as col
    from followed
    inner join way_back using (row, col)
)

select * from followed
