-- One row per patch of the earlier run, and per patch of the later one that has no forerunner.
-- A patch's successors are the later patches of its class that share a cell with it. Only what
-- lies on both maps counts.
create or replace macro regions.fates(earlier, later, job := null) as table
with maps as materialized (
    from regions.lined_up(earlier, later, job)
),

-- A cell's place is its number on the later map, in reading order. An inner join with `maps` would
-- give the same rows, but DuckDB would then copy its one row for every cell.
earlier_cells as (
    select
        (down + row_step * row)::bigint * later_cols
        + regions.round_to(across + col_step * col, turn) as place,
        region
    from maps
    cross join (from regions.labels semi join maps on run_id = earlier_id)
    where
        down + row_step * row between 0 and later_rows - 1
        and regions.round_to(across + col_step * col, turn) between 0 and later_cols - 1
),

later_cells as (
    select
        row::bigint * later_cols + col as place,
        region as successor
    from maps
    cross join (from regions.labels semi join maps on run_id = later_id)
    where
        row_step * (row - down) between 0 and earlier_rows - 1
        and regions.round_to(col_step * (col - across), turn) between 0 and earlier_cols - 1
),

shared as materialized (
    -- Only on the ellipsoid does a cell's size depend on its row.
    select
        region,
        successor,
        case when is_on_ellipsoid then row_step * (place // later_cols - down) end as earlier_row,
        count(*) as cells
    from earlier_cells
    full join later_cells using (place)
    cross join maps
    group by all
),

offsets as (
    select
        run_id,
        region,
        row_offset
    from maps
    inner join regions.zone_windows on run_id in (earlier_id, later_id) and is_on_ellipsoid
    inner join regions.region_zones using (run_id, zone)
),

areas as (
    select
        region,
        successor,
        cells * area_unit as area_ha
    from shared
    cross join maps
    where earlier_row is null
    union all
    select
        shared.region,
        successor,
        sum(cells * cell_area * area_unit) as area_ha
    from shared
    cross join maps
    left join offsets as one on one.run_id = earlier_id and one.region = shared.region
    left join offsets as other on other.run_id = later_id and other.region = successor
    inner join regions.row_sizes as sizes
        on
            sizes.run_id = earlier_id
            and sizes.row = earlier_row + coalesce(one.row_offset, other.row_offset, 0)
    where earlier_row is not null
    group by shared.region, successor
),

earlier_values as (
    select
        region,
        value
    from regions.regions
    semi join maps on run_id = earlier_id
),

later_values as (
    select
        region as successor,
        value as later_value
    from regions.regions
    semi join maps on run_id = later_id
),

pairs as materialized (
    from areas
    left join earlier_values using (region)
    left join later_values using (successor)
),

later_patches as materialized (
    select
        successor,
        later_value,
        sum(area_ha) as later_area,
        count(*) filter (value = later_value) as forerunners
    from pairs
    where successor is not null
    group by successor, later_value
),

earlier_patches as (
    select
        region,
        value,
        sum(area_ha) as area_ha,
        count(own.successor) as successors,
        sum(later_area) as later_area,
        max(forerunners) as forerunners
    from pairs
    left join later_patches as own
        on own.successor = case when value = pairs.later_value then pairs.successor end
    where region is not null
    group by region, value
)

select
    region,
    value,
    case
        when successors = 0 then 'lost'
        when successors > 1 then 'split'
        when forerunners > 1 then 'merged'
        else 'kept'
    end as fate,
    area_ha,
    coalesce(later_area, 0 * area_ha) as area_ha_after,
    successors
from earlier_patches

union all

select
    successor as region,
    later_value as value,
    'new' as fate,
    0 * later_area as area_ha,
    later_area as area_ha_after,
    0 as successors
from later_patches
where forerunners = 0
