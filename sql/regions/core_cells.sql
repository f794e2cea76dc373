-- One row per cell that lies deeper within its region than the edge depth.
-- key: run_id, row, col
-- optional
--
-- Each cell knows how far off, in its own row, the nearest cell outside the region lies. That cell
-- puts some rows of this column within the edge depth. The core is what no such stretch reaches.
-- Its spans are then joined where they touch. Each step is used once, so a filter reaches them all.
with numbered as (
    select
        run_id,
        region,
        row,
        col,
        col - row_number() over (partition by run_id, region, row order by col) as span,
        row - row_number() over (partition by run_id, region, col order by row) as post
    from regions.labels
),

margins as (
    select
        *,
        1 + least(col - min(col) over in_span, max(col) over in_span - col) as across,
        row = min(row) over in_post as is_top,
        row = max(row) over in_post as is_bottom
    from numbered
    window
        in_span as (partition by run_id, region, row, span),
        in_post as (partition by run_id, region, col, post)
),

reaches as (
    select
        margins.*,
        has_border,
        region_rows.cell_area,
        edge_metres * (1 + 1e-9) as depth,  -- or rounding could put a centre out of reach
        coalesce((top_face + bottom_face) / 2, cell_width) as col_metres,
        coalesce(side_face, cell_width * aspect) as row_metres,
        -- The rows that are reached from the side, and from just above or below the region.
        case
            when depth is null then scale.edge_depth - across
            when across * col_metres > depth then -1
            else floor(sqrt(depth ** 2 - (across * col_metres) ** 2) / row_metres)
        end as from_the_side,
        coalesce(scale.edge_depth, floor(depth / row_metres)) - 1 as from_the_end,
        row + greatest(from_the_side, case when is_top then from_the_end end) as down_to,
        row - greatest(from_the_side, case when is_bottom then from_the_end end) as up_to
    from margins
    inner join regions.parameters using (run_id)
    inner join regions.scale using (run_id)
    left join regions.region_rows using (run_id, region, row)
),

core as (
    select
        run_id,
        region,
        row,
        col,
        cell_area
    from reaches
    left join (select run_id, row, col, true as is_map_core from regions.map_cores)  -- noqa: LT09
        using (run_id, row, col)
    window
        downward as (partition by run_id, region, col, post order by row),
        upward as (partition by run_id, region, col, post order by row desc)
    qualify case
        when has_border then is_map_core
        else max(down_to) over downward < row and min(up_to) over upward > row
    end
),

stretches as (
    select
        *,
        col - row_number() over (partition by run_id, region, row order by col) as stretch
    from core
),

spanned as (
    -- A region's spans count from 1, in reading order.
    select
        *,
        dense_rank() over (partition by run_id, region order by row, stretch) as span
    from stretches
),

touched as (
    -- Each cell also shows itself to the three beneath it. Those see at most two spans above.
    select
        run_id,
        region,
        row + down as row,
        col + across as col,
        min(cell_area) filter (down = 0) as cell_area,
        min(span) filter (down = 0) as own,
        [min(span) filter (down = 1), max(span) filter (down = 1)] as above
    from spanned
    cross join (values (0, 0), (1, -1), (1, 0), (1, 1)) as steps (down, across)
    group by all
    having own is not null
),

spans as (
    select
        run_id,
        region,
        own,
        { 'row': row, 'first': min(col), 'last': max(col), 'cell_area': cell_area } as span,
        list_transform(
            list_distinct(flatten(list(above))), lambda other: { 'one': own, 'other': other }
        ) as links
    from touched
    group by run_id, region, own, row, cell_area
),

joined as (
    select
        run_id,
        region,
        list(span order by own) as in_order,
        regions.components(count(*), flatten(list(links))) as labels
    from spans
    group by run_id, region
),

labelled as (
    select
        run_id,
        region,
        unnest(in_order) as span,
        unnest(list_select(in_order, labels)) as first_span
    from joined
)

select
    run_id,
    span.row::integer as row,
    unnest(generate_series(span.first, span.last))::integer as col,
    region::bigint as region,
    span.cell_area::double as ground_area,  -- m²; only on the ellipsoid
    first_span.row::integer as first_row,  -- of its separate core's first cell
    first_span.first::integer as first_col
from labelled
