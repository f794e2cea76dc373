-- Neighbours are in one region exactly when their values and zones are equal.
with labelled as (
    select
        row,
        col,
        value,
        zone,
        region
    from regions.labels
    inner join regions.cells using (run_id, row, col)
    left join regions.zone_cells using (run_id, row, col)
),

steps as (
    select
        down,
        across
    from (values (0, 1), (1, 0), (1, 1), (1, -1)) as onward (down, across)
    cross join regions.parameters
    where down * across = 0 or connectivity = 8
)

select
    cell.row,
    cell.col
from labelled as cell
cross join steps
inner join labelled as other on other.row = cell.row + down and other.col = cell.col + across
where
    (cell.value = other.value and cell.zone is not distinct from other.zone)
    != (cell.region = other.region)
