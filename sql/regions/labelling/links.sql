-- One row per pair of equal spans that touch.
with steps as (
    select across
    from (values (-1), (0), (1)) as horizontal (across)
    cross join regions.parameters
    where across = 0 or connectivity = 8
)

select distinct
    above.span as low,
    cell.span as high
from spans as cell
cross join steps
inner join spans as above
    on above.row = cell.row - 1 and above.col = cell.col + across and above.value = cell.value
where above.zone is not distinct from cell.zone
