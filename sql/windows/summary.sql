-- One row per run.
-- key: run_id
-- stored
with counts as (
    select
        run_id,
        count(*) as windows
    from windows.landscape_metrics
    group by run_id
    union all by name
    select
        run_id,
        count(distinct radius) as radii
    from windows.spans
    group by run_id
    union all by name
    select
        run_id,
        count(*) as classes
    from windows.classes
    group by run_id
)

select
    run_id,
    coalesce(sum(windows), 0)::bigint as windows,
    sum(radii)::integer as radii,
    coalesce(sum(classes), 0)::integer as classes  -- that have metrics of their own
from counts
group by run_id
