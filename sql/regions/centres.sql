-- One row per region, with the point at which two lines that each halve its area cross.
-- key: run_id, region
-- optional
with slices as (
    -- A row for each row of a region, and one for each of its columns.
    select
        run_id,
        region,
        col is null as is_a_row,
        coalesce(row, col) as place,
        sum(coalesce(cell_area, 1)) as size,
        max(top) as top,
        max(bottom) as bottom
    from regions.labels
    left join regions.region_rows using (run_id, region, row)
    group by grouping sets ((run_id, region, row), (run_id, region, col))
),

halved as (
    -- How much of a slice lies before the line. That is over 1 for the slices before its own.
    select
        *,
        1 - (sum(size) over so_far - sum(size) over whole / 2) / size as part
    from slices
    window
        whole as (partition by run_id, region, is_a_row),
        so_far as (partition by run_id, region, is_a_row order by place)
)

select
    run_id,
    region::bigint as region,
    -- In cell widths from the centre of the first cell; on the ellipsoid, in radians.
    arg_min((place + part - 0.5) * coalesce(radians_per_col, 1), place)
    filter (where not is_a_row)::double as x,
    arg_min(coalesce(top + part * (bottom - top), (place + part - 0.5) * aspect), place)
    filter (where is_a_row)::double as y
from halved
inner join regions.scale using (run_id)
inner join regions.parameters using (run_id)
where part <= 1
group by run_id, region
