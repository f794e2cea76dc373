"""Change between two dates: `regions.transitions` and `regions.fates`, against NumPy."""

from collections import Counter, defaultdict

import duckdb
import numpy as np
import pytest
import rasterio
from maps import NO_DATA, blocks, esri, geotiff
from support import cli, query, write

import gridlake

UTM = 32617, 500_000, 3_700_000, 30
DEGREES = 4326, 20, 60, 0.01
TRANSITIONS = "regions.transitions('a.tif', 'b.tif')"


def dated(name, grid, place=UTM, down=0, across=0, **options):
    crs, left, top, side = place
    path = geotiff(name, grid, crs, left + across * side, top - down * side, side)
    return gridlake.regions(path, **options)


def rows(macro, arguments="'a.tif', 'b.tif'"):
    return query(f"from regions.{macro}({arguments})")


def name_of(code):
    return None if code == NO_DATA else str(code)


def overlap(earlier, later, down, across):
    """The parts of two arrays that lie on each other, if the later starts down and across."""
    height = min(len(earlier) - max(down, 0), len(later) - max(-down, 0))
    width = min(earlier.shape[1] - max(across, 0), later.shape[1] - max(-across, 0))
    return (
        earlier[max(down, 0) :, max(across, 0) :][:height, :width],
        later[max(-down, 0) :, max(-across, 0) :][:height, :width],
    )


def hectares(result, shape):
    """Of each cell."""
    sizes = result.table("row_sizes").collect()
    if sizes.is_empty():
        return np.full(shape, 0.09)
    return np.broadcast_to(sizes["cell_area"].to_numpy()[:, None] / 10_000, shape)


def labels(result, shape):
    found, cells = np.zeros(shape, int), result.table("labels").collect()
    found[cells["row"], cells["col"]] = cells["region"]
    return found


SHIFTS = [(UTM, 0, 0), (UTM, 1, 0), (UTM, -3, 5), (DEGREES, 4, -2)]


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize(("place", "down", "across"), SHIFTS)
def test_transitions_count_the_cells_where_both_maps_lie(place, down, across):
    earlier, later = blocks(21, 18, 1), blocks(19, 23, 2)
    first = dated("a.tif", earlier, place)
    dated("b.tif", later, place, down, across)
    before, after = overlap(earlier, later, down, across)
    areas = overlap(hectares(first, earlier.shape), later, down, across)[0]
    expected = {
        (None, name_of(one), name_of(other)): (found.sum(), pytest.approx(areas[found].sum()))
        for one, other in set(zip(before.flat, after.flat, strict=True))
        for found in [(before == one) & (after == other)]
    }
    assert {row[:3]: row[3:] for row in rows("transitions")} == expected


def test_the_same_map_with_one_more_row_has_not_changed():
    grid = blocks(21, 18)
    dated("a.tif", grid[1:], down=1)
    dated("b.tif", grid)
    assert all(before == after for _, before, after, *_ in rows("transitions"))


@pytest.mark.slow
@pytest.mark.parametrize("place", [UTM, DEGREES])
def test_transitions_add_up_to_each_zone_s_classes(place):
    earlier, later = blocks(20, 20, 3), blocks(20, 20, 4)
    for name, grid in (("a.tif", earlier), ("b.tif", later)):
        dated(name, grid, place, zone_size=8, metrics=True)
    row, col = np.indices(earlier.shape)
    zones = (f"{r // 8}_{c // 8}" for r, c in zip(row.flat, col.flat, strict=True))
    triples = zip(zones, map(name_of, earlier.flat), map(name_of, later.flat), strict=True)
    expected = Counter(each for each in triples if each[1] or each[2])
    assert {row[:3]: row[3] for row in rows("transitions")} == expected
    for side, name in (("before", "a.tif"), ("after", "b.tif")):
        sums = f"select zone, {side}, round(sum(area_ha), 6) from {TRANSITIONS}"
        classes = (
            f"select zone, value, round(ca, 6) from regions.class_metrics where input = '{name}'"
        )
        assert query(f"{sums} where {side} is not null group by all order by all") == query(
            f"{classes} order by all"
        )


@pytest.mark.slow
def test_transitions_in_circles_that_overlap():
    write("sites.csv", "name,x,y\nwest,500210,3699760\neast,500300,3699760\n")
    for name, seed in (("a.tif", 5), ("b.tif", 6)):
        dated(name, blocks(20, 20, seed), zones="sites.csv", radius=150, metrics=True)
    sums = f"select zone, after, round(sum(area_ha), 6) from {TRANSITIONS}"
    classes = "select zone, value, round(ca, 6) from regions.class_metrics where input = 'b.tif'"
    assert query(f"{sums} where after is not null group by all order by all") == query(
        f"{classes} order by all"
    )


def expected_fates(before, after, earlier_labels, later_labels, areas):
    successors, forerunners = defaultdict(set), defaultdict(set)
    is_kept = (before == after) & (before != NO_DATA)
    for one, other in zip(earlier_labels[is_kept], later_labels[is_kept], strict=True):
        successors[one].add(other)
        forerunners[other].add(one)
    found = []
    for region in set(earlier_labels.flat) - {0}:
        own, later = earlier_labels == region, list(successors[region])
        if len(later) == 1:
            fate = "merged" if len(forerunners[later[0]]) > 1 else "kept"
        else:
            fate = "split" if later else "lost"
        later_area = areas[np.isin(later_labels, later)].sum()
        found.append((region, str(before[own][0]), fate, areas[own].sum(), later_area, len(later)))
    for region in (
        set(later_labels.flat) - {0} - {each for each in forerunners if forerunners[each]}
    ):
        own = later_labels == region
        found.append((region, str(after[own][0]), "new", 0, areas[own].sum(), 0))
    return found


@pytest.mark.sweep
@pytest.mark.parametrize(("place", "down", "across"), SHIFTS)
def test_fates_follow_the_patches(place, down, across):
    earlier, later = blocks(81, 68, 7), blocks(79, 73, 8)
    first, second = dated("a.tif", earlier, place), dated("b.tif", later, place, down, across)
    expected = expected_fates(
        *overlap(earlier, later, down, across),
        *overlap(labels(first, earlier.shape), labels(second, later.shape), down, across),
        overlap(hectares(first, earlier.shape), later, down, across)[0],
    )
    assert {row[2] for row in expected} == {"lost", "split", "merged", "kept", "new"}
    assert sorted(rows("fates")) == [pytest.approx(row) for row in sorted(expected)]


def test_longitudes_may_be_counted_from_elsewhere():
    world = blocks(18, 36)
    gridlake.regions(geotiff("a.tif", world, 4326, -180, 90, 10))
    gridlake.regions(geotiff("b.tif", np.roll(world, 18, axis=1), 4326, 0, 90, 10))
    found = rows("transitions")
    assert all(before == after for _, before, after, *_ in found)
    assert sum(row[3] for row in found) == world.size


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ((32618, 500_000, 3_700_000, 30), "coordinate systems differ"),
        ((32617, 500_015, 3_700_000, 30), "a part of a cell apart"),
        ((32617, 500_000, 3_700_000, 31), "differ in size"),
        ((32617, 500_240, 3_700_000, 30), "do not overlap"),
        ((32617, 499_760, 3_700_000, 30), "do not overlap"),
        ((32617, 500_000, 3_700_240, 30), "do not overlap"),
        ((32617, 500_000, 3_699_760, 30), "do not overlap"),
    ],
)
def test_maps_that_do_not_line_up_are_refused(place, cause):
    dated("a.tif", blocks(8, 8))
    dated("b.tif", blocks(8, 8), place)
    for macro in ("transitions", "fates"):
        with pytest.raises(duckdb.Error, match=f"do not line up: .*{cause}"):
            rows(macro)


@pytest.mark.parametrize(("down", "across"), [(7, 7), (-7, -7)])
def test_one_shared_cell_is_an_overlap(down, across):
    dated("a.tif", blocks(8, 8))
    dated("b.tif", blocks(8, 8), down=down, across=across)
    assert [row[3] for row in rows("transitions")] == [1]


@pytest.mark.sweep
@pytest.mark.parametrize(("left", "cells"), [(-180, 2), (-170, 0), (160, 2), (150, 0)])
def test_maps_may_overlap_across_the_date_line(left, cells):
    gridlake.regions(geotiff("a.tif", np.ones((2, 2), int), 4326, 170, 20, 10))
    gridlake.regions(geotiff("b.tif", np.ones((2, 2), int), 4326, left, 20, 10))
    for arguments in ("'a.tif', 'b.tif'", "'b.tif', 'a.tif'"):
        if cells:
            assert [row[3] for row in rows("transitions", arguments)] == [cells]
        else:
            with pytest.raises(duckdb.Error, match="do not overlap"):
                rows("transitions", arguments)


def mirrored(name, axes):
    """The same map, stored from the south, from the east, or both."""
    with rasterio.open(name) as raster:
        profile, cells = raster.profile, raster.read(1)
    flips = 0 in axes, 1 in axes
    corner = rasterio.Affine.translation(flips[1] * cells.shape[1], flips[0] * cells.shape[0])
    profile["transform"] *= corner * rasterio.Affine.scale(1 - 2 * flips[1], 1 - 2 * flips[0])
    with rasterio.open(name, "w", **profile) as raster:
        raster.write(np.flip(cells, axes), 1)
    gridlake.regions(name)


@pytest.mark.sweep
@pytest.mark.parametrize("place", [UTM, DEGREES])
@pytest.mark.parametrize(("name", "axes"), [("a.tif", (0,)), ("b.tif", (0,)), ("b.tif", (0, 1))])
def test_it_does_not_matter_which_way_up_a_map_is_stored(place, name, axes):
    def change():
        fates = (
            "select value, fate, count(*), sum(area_ha), sum(area_ha_after), sum(successors) "
            "from regions.fates('a.tif', 'b.tif') group by all order by all"
        )
        return [*rows("transitions"), *query(fates)]

    dated("a.tif", blocks(21, 18, 1), place)
    dated("b.tif", blocks(19, 23, 2), place, 4, -2)
    upright = change()
    mirrored(name, axes)
    assert change() == [pytest.approx(row) for row in upright]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("one", "other", "side", "are_one"),
    [
        (26917, "+proj=utm +zone=17 +ellps=GRS80 +towgs84=0,0,0", 1, True),
        (26917, "+proj=utm +zone=17 +ellps=GRS80", 1, True),
        (26917, "+proj=utm +zone=17 +ellps=GRS80 +towgs84=90,0,0", 30, False),
        (26917, 32617, 30, True),
        (26917, 32617, 1, False),  # NAD83 and WGS 84 are over a cell apart
        (26917, 26717, 30, False),  # NAD27
        (23032, "+proj=utm +zone=32 +ellps=intl +towgs84=-104,-49,-10", 30, False),
    ],
)
def test_two_spellings_of_a_datum_line_up_and_two_datums_do_not(one, other, side, are_one):
    grid = blocks(9, 9)
    for name, crs, down in (("a.tif", one, 0), ("b.tif", other, 2)):
        place = side, 0, 500_000, 0, -side, 4_500_000 - down * side
        system = f"EPSG:{crs}" if isinstance(crs, int) else crs
        gridlake.regions(grid[down:], name=name, transform=place, crs=system)
    if are_one:
        assert {before == after for _, before, after, *_ in rows("transitions")} == {True}
    else:
        with pytest.raises(duckdb.Error, match=r"systems differ \(\w.*--crs"):
            rows("transitions")


def test_grids_with_no_georeference_must_have_one_size():
    for name, text in {"a.txt": "AB\nAA\n", "b.txt": "BB\nAA\n", "c.txt": "AB\n"}.items():
        gridlake.regions(write(name, text))
    gridlake.regions(write("d.asc", esri([[1, 2], [1, 1]])))
    counts = [row[1:4] for row in rows("transitions", "'a.txt', 'b.txt'")]
    assert counts == [("A", "A", 2), ("A", "B", 1), ("B", "B", 1)]
    for other in ("c.txt", "d.asc"):
        with pytest.raises(duckdb.Error, match="do not line up"):
            rows("transitions", f"'a.txt', '{other}'")


def test_a_run_is_named_by_its_input_and_job_or_by_its_id():
    first = dated("a.tif", blocks(8, 8, 1), job="four")
    second = dated("b.tif", blocks(8, 8, 2), job="four")
    alone = rows("fates")
    for name, seed in (("a.tif", 1), ("b.tif", 2)):
        dated(name, blocks(8, 8, seed), job="eight", connectivity=8)
    with pytest.raises(duckdb.Error, match="has runs in the jobs eight, four"):
        rows("fates")
    assert sorted(rows("fates", "'a.tif', 'b.tif', job := 'four'")) == sorted(alone)
    assert sorted(rows("fates", f"'{first.run_id}', '{second.run_id}'")) == sorted(alone)
    with pytest.raises(duckdb.Error, match=r"no current run of regions for c\.tif"):
        rows("transitions", "'c.tif', 'b.tif', job := 'four'")


def test_a_model_follows_the_maps_and_plain_duckdb_has_the_macros():
    write("a.txt", "AB\nAA\n")
    write("b.txt", "BB\nAA\n")
    write(
        "gridlake.toml",
        'models = "models"\n[jobs.cover]\npipeline = "regions"\ninputs = ["*.txt"]\n',
    )
    changed = (
        "select sum(cells)::integer as cells "
        "from regions.transitions('a.txt', 'b.txt') where before != after"
    )
    write("models/changed.sql", changed)
    gridlake.regions("a.txt", job="aside")  # which no model counts
    cli("run")
    assert query("from models.changed") == [(1,)]
    assert "rebuilt" not in cli("run").stdout
    write("b.txt", "BB\nBB\n")
    cli("run")
    assert query("from models.changed") == [(3,)]
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        of_the_job = changed.replace("'b.txt'", "'b.txt', job := 'cover'")
        assert plain.sql(of_the_job).fetchall() == [(3,)]
