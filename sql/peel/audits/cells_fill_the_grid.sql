-- There are as many cells as the grid's height times its width.
-- keeps runs apart
with counted as (
    select
        run_id,
        count(*) as cells
    from cells
    group by run_id
)

select
    run_id,
    height,
    width,
    cells
from parameters
left join counted using (run_id)
where cells is distinct from height::bigint * width
