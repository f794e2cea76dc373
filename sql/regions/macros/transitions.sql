-- One row per zone and pair of classes: what became of each class between two runs, where both
-- maps lie. A null class is no-data. With zones, a cell that neither run has in one is left out.
create or replace macro regions.transitions(earlier, later, job := null) as table
with maps as materialized (
    from regions.lined_up(earlier, later, job)
),

earlier_cells as (
    select
        down + row_step * row as row,
        regions.round_to(across + col_step * col, turn) as col,
        value,
        zone
    from maps
    inner join regions.cells on run_id = earlier_id
    left join (
        from regions.zone_cells semi join maps on run_id = earlier_id
    ) as zoned using (row, col)
),

later_cells as (
    select
        row,
        col,
        value,
        zone
    from maps
    inner join regions.cells on run_id = later_id
    left join (
        from regions.zone_cells semi join maps on run_id = later_id
    ) as zoned using (row, col)
),

by_row as (
    select
        coalesce(one.zone, other.zone) as zone,
        one.value as before,
        other.value as after,
        row,
        count(*) as cells
    from earlier_cells as one
    inner join later_cells as other using (row, col)
    group by all
)

select
    by_row.zone,
    before,
    after,
    sum(cells)::bigint as cells,
    sum(cells * coalesce(cell_area, 1)) * any_value(area_unit) as area_ha
from by_row
cross join maps
left join regions.zone_windows as windows
    on windows.run_id = earlier_id and windows.zone = by_row.zone
left join regions.row_sizes as sizes
    on
        sizes.run_id = earlier_id
        and sizes.row = row_step * (by_row.row - down) + coalesce(row_offset, 0)
where not has_zones or coalesce(before, after) is not null
group by by_row.zone, before, after
order by by_row.zone, before, after
