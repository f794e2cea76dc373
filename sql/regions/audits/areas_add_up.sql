-- The regions' areas, the labelled cells and the cells with a value are equally many.
-- keeps runs apart
with in_labels as (
    select
        run_id,
        count(*) as labelled
    from regions.labels
    group by run_id
),

no_data as (
    -- Counted and subtracted, because few cells are no-data.
    select
        run_id,
        count(*) as absent
    from regions.cells
    where value is null
    group by run_id
)

select
    run_id,
    area,
    labelled,
    height::bigint * width - coalesce(absent, 0) as valued
from regions.summary
inner join regions.parameters using (run_id)
left join in_labels using (run_id)
left join no_data using (run_id)
where area != coalesce(labelled, 0) or area != valued
