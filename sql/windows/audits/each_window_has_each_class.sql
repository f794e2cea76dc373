-- There is a row of class_metrics for each window and each chosen class.
with counted as (
    select
        run_id,
        count(*) as found
    from windows.class_metrics
    group by run_id
)

select *
from windows.summary
left join counted using (run_id)
where coalesce(found, 0) != windows * classes
