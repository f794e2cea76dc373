-- One row per region of a map that is measured on the ellipsoid, or with a scale for its
-- lengths.
-- key: run_id, region
-- optional
with cells as (
    select
        run_id,
        region,
        region_rows.cell_area,
        coalesce(top_face, cell_width) as top_face,
        coalesce(bottom_face, cell_width) as bottom_face,
        coalesce(side_face, cell_width * aspect) as side_face,
        (lag(col) over along = col - 1) is not true as starts_a_span,
        (lag(row) over down = row - 1) is not true as is_fenced_above,
        (lead(row) over down = row + 1) is not true as is_fenced_below
    from regions.labels
    inner join regions.scale using (run_id)
    left join regions.region_rows using (run_id, region, row)
    where is_on_ellipsoid or width_scale is not null
    window
        along as (partition by run_id, region, row order by col),
        down as (partition by run_id, region, col order by row)
)

select
    run_id,
    region::bigint as region,
    sum(cell_area)::double as ground_area,  -- m²; only on the ellipsoid
    sum(
        2 * starts_a_span::integer * side_face
        + is_fenced_above::integer * top_face
        + is_fenced_below::integer * bottom_face
    )::double as ground_perimeter  -- m
from cells
group by run_id, region
