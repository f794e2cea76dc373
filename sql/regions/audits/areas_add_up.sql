-- The regions' areas, the labelled cells and the cells with a value are equally many.
with no_data as (
    -- Counted apart, because Parquet's statistics then spare a scan.
    select count(*) as absent
    from regions.cells
    where value is null
)

select
    area,
    (select count(*) from regions.labels) as labelled,
    (select count(*) from regions.cells) - absent as valued
from regions.summary
cross join no_data
where area != labelled or area != valued
