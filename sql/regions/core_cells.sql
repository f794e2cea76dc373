-- One row per cell that lies deeper within its region than the edge depth.
-- key: run_id, row, col
-- optional
--
-- Each cell knows how far off, in its own row, the nearest cell outside the region lies. That cell
-- puts some rows of this column within the edge depth. The core is what no such stretch reaches.
-- Its spans are then joined by hooking and jumping, as in labels/.
--
-- All of it is lateral, because only so does a filter on the run reach into a recursion. It
-- must also use a second column of `run`, or DuckDB makes it an ordinary join.
select
    run.run_id,
    row::integer as row,
    col::integer as col,
    region::bigint as region,
    cell_area::double as ground_area,  -- m²; only on the ellipsoid
    (label // 2147483648)::integer as first_row,  -- of its separate core's first cell
    (label % 2147483648)::integer as first_col
from regions.parameters as run
cross join lateral (
    with recursive numbered as (
        select
            run_id,
            region,
            row,
            col,
            col - row_number() over (partition by region, row order by col) as span,
            row - row_number() over (partition by region, col order by row) as post
        from regions.labels
        where labels.run_id = run.run_id
    ),

    margins as (
        select
            *,
            run.edge_metres * (1 + 1e-9) as depth,  -- or rounding could put a centre out of reach
            1 + least(col - min(col) over in_span, max(col) over in_span - col) as across,
            row = min(row) over in_post as is_top,
            row = max(row) over in_post as is_bottom
        from numbered
        window
            in_span as (partition by region, row, span),
            in_post as (partition by region, col, post)
    ),

    reaches as (
        select
            margins.*,
            region_rows.cell_area,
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
        inner join regions.scale using (run_id)
        left join regions.region_rows using (run_id, region, row)
    ),

    core as (
        select
            region,
            row,
            col,
            cell_area
        from reaches
        window
            downward as (partition by region, col, post order by row),
            upward as (partition by region, col, post order by row desc)
        qualify max(down_to) over downward < row and min(up_to) over upward > row
    ),

    stretches as (
        select
            *,
            col - row_number() over (partition by region, row order by col) as stretch
        from core
    ),

    spanned as materialized (
        -- A span is named by its first cell, in reading order.
        select
            *,
            row * 2147483648 + min(col) over (partition by region, row, stretch) as span
        from stretches
    ),

    beneath as (
        select
            region,
            row + 1 as row,
            col + unnest([-1, 0, 1]) as col,
            span as above
        from spanned
    ),

    links as materialized (
        select distinct
            span,
            above
        from spanned
        inner join beneath using (region, row, col)
    ),

    labelled (span, label) using key (span) as (
        select distinct
            span,
            span as label
        from spanned

        union all

        select
            span,
            min(label)
        from (
            -- Of two linked spans' labels, the greater hooks on to the lesser.
            select
                greatest(one.label, other.label) as span,
                least(one.label, other.label) as label
            from links
            inner join recurring.labelled as one on one.span = links.span
            inner join recurring.labelled as other on other.span = links.above
            where one.label != other.label
            union all
            -- Each span jumps to its label's label.
            select
                own.span,
                onward.label
            from recurring.labelled as own
            inner join recurring.labelled as onward on onward.span = own.label
            where onward.label < own.label
        ) as offers
        group by span
    )

    select *
    from spanned
    inner join labelled using (span)
) as cores
