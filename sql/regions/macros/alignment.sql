-- Two runs whose maps are to be compared. Each is given by its input or its id, and `of_job` chooses
-- among the runs of an input that several jobs have.
--
-- Each table macro starts its FROM with a function of its arguments. DuckDB then binds it only when
-- it is called, so that making the catalog reads no file for it.
create or replace macro regions.named_run(given, of_job) as table
select
    case
        when count(*) = 1 then min(run_id)
        when count(*) = 0 then error(concat('there is no current run of regions for ', given))
        else error(concat(
            given, ' has runs in the jobs ', string_agg(job, ', ' order by job),
            '; choose one with job := NAME'
        ))
    end as run_id
from repeat(given::varchar, 1) as asked (name)
inner join regions.parameters on name in (run_id, input)
where name = run_id or of_job is null or job = of_job;

create or replace macro regions.grid_of(given, of_job) as table
select
    parameters.*,
    case when has_metrics then area_unit end as area_unit,
    is_on_ellipsoid,
    -- Zones that are cut out lie on a sheet, which two runs must have laid out alike.
    case when is_cut_out then offsets end as sheet,
    offsets is not null as has_zones
from regions.named_run(given, of_job)
inner join regions.parameters using (run_id)
inner join regions.scale using (run_id)
left join (
    select
        run_id,
        sum(hash(zone, row_offset, col_offset)) as offsets
    from regions.zone_windows
    group by run_id
) as zoned using (run_id);

-- A column on a map that may come round. Few need the division, which is slow.
create or replace macro regions.round_to(any_col, turn) as
case when turn is null then any_col else (any_col % turn + turn) % turn end;

-- Whether the same coordinates are the same place on two maps, to a small part of a cell's `side`.
create or replace macro regions.have_one_system(one, other, side) as
one.crs is not distinct from other.crs
or coalesce(one.projection = other.projection, false)
or coalesce(
    one.bare_projection = other.bare_projection
    and abs(one.datum_shift_x - other.datum_shift_x) < 0.01 * side
    and abs(one.datum_shift_y - other.datum_shift_y) < 0.01 * side
    -- WGS 84 is only good to 2 m, so two named datums that agree with it may be that far apart.
    and (
        not regexp_matches(one.projection, '\+(datum|title)=')
        or not regexp_matches(other.projection, '\+(datum|title)=')
        or 2 < 0.1 * side * case
            when one.projection like '+proj=longlat%' then 111000
            else coalesce(one.metres_per_unit, 1)
        end
    ),
    false
);

create or replace macro regions.name_of_system(crs) as
coalesce(regexp_extract(crs, '"([^"]*)"', 1), 'none');

-- One row. The earlier map's cell (row, col) is the later one's
-- (down + row_step * row, across + col_step * col). A step is -1 if the two are stored opposite ways.
create or replace macro regions.lined_up(earlier, later, of_job) as table
with apart as (
    select
        one,
        other,
        other.x_per_col * other.y_per_row - other.x_per_row * other.y_per_col as cell,
        one.origin_x - other.origin_x as east,
        one.origin_y - other.origin_y as north,
        coalesce((north * other.x_per_col - east * other.y_per_col) / cell, 0) as rows_off,
        coalesce((east * other.y_per_row - north * other.x_per_row) / cell, 0) as cols_off,
        case
            when one.x_per_row * other.x_per_row + one.y_per_row * other.y_per_row < 0 then -1
            else 1
        end as row_step,
        case
            when one.x_per_col * other.x_per_col + one.y_per_col * other.y_per_col < 0 then -1
            else 1
        end as col_step,
        2 * pi() / one.radians_per_col as cols_around,
        -- How far the other's steps stray from these over the whole map, in cells.
        greatest(one.height, one.width) / sqrt(abs(cell)) * greatest(
            abs(one.x_per_col - col_step * other.x_per_col),
            abs(one.y_per_col - col_step * other.y_per_col),
            abs(one.x_per_row - row_step * other.x_per_row),
            abs(one.y_per_row - row_step * other.y_per_row)
        ) as drift
    from regions.grid_of(earlier, of_job) as one
    cross join regions.grid_of(later, of_job) as other
),

placed as (
    select
        *,
        -- The columns after which a map comes round, if longitudes may be counted from elsewhere.
        case
            when abs(cols_around - round(cols_around)) < 0.01
                and greatest(one.width, other.width) <= round(cols_around)
                then round(cols_around)::integer
        end as turn,
        -- The later map's first row and column that the earlier one covers.
        round(rows_off) + least(row_step, 0) * one.height as first_row,
        regions.round_to(round(cols_off) + least(col_step, 0) * one.width, turn) as first_col
    from apart
)

select
    one.run_id as earlier_id,
    other.run_id as later_id,
    one.height as earlier_rows,
    one.width as earlier_cols,
    other.height as later_rows,
    other.width as later_cols,
    one.area_unit,
    one.is_on_ellipsoid,
    one.has_zones or other.has_zones as has_zones,
    (round(rows_off) + least(row_step, 0))::integer as down,
    (round(cols_off) + least(col_step, 0))::integer as across,
    row_step,
    col_step,
    turn
from placed
where coalesce(error('the two maps do not line up: ' || case
    when not regions.have_one_system(one, other, sqrt(abs(cell)))
        then concat(
            'their coordinate systems differ (', regions.name_of_system(one.crs), '; ',
            regions.name_of_system(other.crs), '). If they are the same, run both with one --crs'
        )
    when (one.origin_x is null) != (other.origin_x is null) then 'only one has a georeference'
    when one.origin_x is null and (one.height, one.width) != (other.height, other.width)
        then 'they have no georeference, and differ in size'
    when drift > 0.01 then 'their cells differ in size'
    when greatest(abs(rows_off - round(rows_off)), abs(cols_off - round(cols_off))) > 0.01
        then 'their cells are a part of a cell apart'
    when one.sheet is distinct from other.sheet
        or (one.sheet is not null and (round(rows_off), round(cols_off)) != (0, 0))
        or (one.sheet is not null and least(row_step, col_step) < 0)
        then 'their zones are cut out in different places'
    when first_row >= other.height
        or first_row + one.height <= 0
        or first_col + one.width <= 0
        or (first_col >= other.width and not coalesce(first_col + one.width > turn, false))
        then 'they do not overlap'
end)::boolean, true)
