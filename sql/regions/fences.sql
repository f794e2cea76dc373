-- One row per fence: a cell face whose other side is not in the cell's region.
-- key: run_id, row, col, facing
with faces (facing, down, across) as (
    values ('north', -1, 0), ('east', 0, 1), ('south', 1, 0), ('west', 0, -1)
)

select
    cell.run_id,
    cell.row::integer as row,
    cell.col::integer as col,
    facing::varchar as facing,  -- north, east, south or west
    cell.region::bigint as region
from regions.labels as cell
cross join faces
-- Not an anti join, because a filter on the run would then reach only one side.
left join regions.labels as beyond
    on
        beyond.run_id = cell.run_id
        and beyond.region = cell.region
        and beyond.row = cell.row + down
        and beyond.col = cell.col + across
where beyond.region is null
