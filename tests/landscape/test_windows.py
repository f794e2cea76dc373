"""Moving windows: against plain Python, and against the circles that `regions` cuts."""

from functools import cache

import numpy as np
import polars as pl
import pyproj
import pytest
import rasterio
import reference_windows
from maps import NO_DATA, about, blocks, esri, geotiff
from polars.testing import assert_frame_equal
from support import cli, records, write

import gridlake

GEOD = pyproj.Geod(ellps="WGS84")
PLACES = {
    "square": (32617, 500_000, 3_700_000, 30, -30),
    "oblong": (32617, 500_000, 3_700_000, 20, -45),
    "degrees": (4326, 20, 60, 0.0006, -0.0003),
}
PLACE = ["radius", "row", "col"]


def random_map(seed, height=9, width=8):
    return np.random.default_rng(seed).choice([1, 1, 1, 2, 2, 10, NO_DATA], (height, width))


def table(result, name):
    rows = result.table(name).drop("run_id", "job", "input").collect()
    return rows.sort(name for name in (*PLACE, "value") if name in rows.columns)


def by_every_route(source, **options):
    """The twin's tables, once they are known to be those of the SQL and of thin bands."""
    routes = {"twin": {}, "sql": {"engine": "sql", "audit": True}, "bands": {"band_rows": 2}}
    first, *others = (
        gridlake.windows(source, job=job, **options, **more) for job, more in routes.items()
    )
    found = [table(first, name) for name in ("landscape_metrics", "class_metrics")]
    for other in others:
        for name, rows in zip(("landscape_metrics", "class_metrics"), found, strict=True):
            assert_frame_equal(table(other, name), rows, rel_tol=1e-9, abs_tol=1e-12)
    return found


def expected(grid, place, radius, step=1, square=False):
    crs, left, top, width, height = place

    def length(row, col, other_row, other_col):
        if crs != 4326:
            return np.hypot((row - other_row) * height, (col - other_col) * width)
        ends = left + col * width, top + row * height, left + other_col * width
        return GEOD.inv(*ends, top + other_row * height)[2]

    @cache
    def reaches(row, down, across):
        if square:
            return max(length(row, 0, row + down, 0), length(row, 0, row, across)) <= radius
        return length(row, 0, row + down, across) <= radius

    @cache
    def area(row):
        if crs != 4326:
            return abs(width * height)
        north, south = top + row * height, top + (row + 1) * height
        return abs(
            GEOD.polygon_area_perimeter([0, width, width, 0], [north, north, south, south])[0]
        )

    return reference_windows.windows(
        [[None if value == NO_DATA else str(value) for value in row] for row in grid],
        lambda own, other: reaches(own[0] + 0.5, other[0] - own[0], other[1] - own[1]),
        area,
        east_face=lambda row: length(row, 0, row + 1, 0),
        south_face=lambda row: length(row + 1, 0, row + 1, 1),
        margin=int(radius / 20) + 1,
        step=step,
    )


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_each_window_equals_the_reference(place, seed):
    grid, radii = random_map(seed), [[60, 100], [95], [400]][seed]  # the last passes the whole map
    options = [{}, {"square": True}, {"step": 3}][seed]
    landscapes, classes = by_every_route(geotiff("map.tif", grid, *place), radius=radii, **options)
    for radius in radii:
        wanted = expected(grid, place, radius, **options)
        own, of_classes = landscapes.filter(radius=radius), classes.filter(radius=radius)
        assert own.select("row", "col").rows() == sorted(wanted)
        figures = [wanted[cell][0] for cell in sorted(wanted)]
        assert own.drop(*PLACE, "majority").to_dicts() == about(figures, 1e-6)
        figures = [
            each[value] for _, each in map(wanted.get, sorted(wanted)) for value in sorted(each)
        ]
        assert of_classes.drop(*PLACE, "value").to_dicts() == about(figures, 1e-6)
    leaders = classes.group_by(PLACE).agg(
        most=pl.col("value").sort_by("pland", descending=True, maintain_order=True).first(),
        share=pl.max("pland"),
    )
    chosen = landscapes.join(classes, left_on=[*PLACE, "majority"], right_on=[*PLACE, "value"])
    assert chosen.sort(PLACE)["pland"].to_list() == leaders.sort(PLACE)["share"].to_list()
    if place[0] != 4326:  # where classes tie exactly
        assert landscapes["majority"].to_list() == leaders.sort(PLACE)["most"].to_list()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "shape", "radius"),
    [
        (PLACES["oblong"], (7, 8), 100),
        (PLACES["degrees"], (7, 8), 100),
        ((4326, -180, 90, 30, -10), (5, 12), 2_400_000),  # over the pole, and round the earth
        ((32617, 500_000, 3_700_000, 30, -20, 45), (7, 8), 45),  # its rows touch only at corners
    ],
    ids=["oblong", "degrees", "earth", "sheared"],
)
def test_each_window_is_the_circle_that_regions_cuts(place, shape, radius):
    source = geotiff("map.tif", random_map(1, *shape), *place)
    landscapes, classes = by_every_route(source, radius=radius)
    cells = landscapes.select("row", "col").rows()
    with rasterio.open(source) as raster:
        sites = ["{:03},{},{}".format(at, *raster.xy(*cell)) for at, cell in enumerate(cells)]
    write("sites.csv", "\n".join(["site,x,y", *sites]))
    circles = gridlake.regions(source, zones="sites.csv", radius=radius, metrics=True)
    whole = circles.table("zones").join(circles.table("landscape_metrics"), "zone").sort("zone")
    figures = landscapes.drop(*PLACE, "majority")
    assert figures.to_dicts() == about(whole.select(figures.columns).collect().to_dicts())
    figures = classes.drop(PLACE)
    by_class = circles.table("zone_classes").sort("zone", "value").select(figures.columns)
    assert figures.to_dicts() == about(by_class.collect().to_dicts())


@pytest.mark.sweep
@pytest.mark.parametrize("width", [12, 15])
def test_a_window_over_a_pole_has_each_cell_once(width):
    source = geotiff("map.tif", np.ones((5, width), int), 4326, -180, 90, 360 / width, -10)
    landscapes, _ = by_every_route(source, radius=2_000_000)
    row, col = (axis.ravel() for axis in np.indices((5, width)))
    places = np.column_stack([(col + 0.5) * 360 / width, 85.0 - 10 * row])
    distances = (GEOD.inv(*np.broadcast_to(own, places.shape).T, *places.T)[2] for own in places)
    assert landscapes["cells"].to_list() == [(apart <= 2_000_000).sum() for apart in distances]


def test_a_square_has_the_rows_that_its_circle_skips():
    # The circle holds its own cell, and those two rows up and down. The rows between are shifted.
    source = geotiff(
        "map.tif", np.indices((5, 3)).sum(0) % 2, 32617, 500_000, 3_700_000, 30, -5, 15
    )
    landscapes, _ = by_every_route(source, radius=12, square=True)
    assert landscapes.filter(row=2, col=1).select("cells", "coverage").rows() == [(15, 1)]


def test_many_classes_and_windows_of_over_65535_cells():
    grid = np.random.default_rng(0).integers(0, 40, (300, 300))
    found = gridlake.windows(grid, radius=1000, step=150, value=[7, 50], memory="320MB")
    assert "no cell has the class '50'" in found.notes
    shares = np.bincount(grid.ravel()) / grid.size
    [row] = (
        table(found, "landscape_metrics").select("cells", "pr", "shdi", "majority").unique().rows()
    )
    assert row == (
        90_000,
        40,
        pytest.approx(-(shares * np.log(shares)).sum()),
        str(shares.argmax()),
    )
    assert table(found, "class_metrics")["pland"].to_list() == pytest.approx(
        [0, 100 * shares[7]] * 4
    )


def test_a_map_with_no_data_has_no_windows():
    for engine in ("polars", "sql"):
        found = gridlake.windows(
            write("a.asc", esri([[NO_DATA] * 2])), radius=50, engine=engine, job=engine
        )
        assert dict(found.summary) == {"windows": 0, "radii": 1, "classes": 0}


def test_what_is_refused():
    source = geotiff("map.tif", np.arange(100).reshape(10, 10) % 3 + 1, *PLACES["square"])
    assert "needs the option radius" in cli("windows", source, code=2).stderr
    many = "windows", source, "--radius", "60,90", "--max-cells"
    said = cli(*many, 799, code=1).stderr
    assert all(words in said for words in ("800 rows", "--step", "--value"))
    assert records(*many, 800)[0]["windows"] == 200
    assert records(*many, 799, "--value", 1)[0]["classes"] == 1
    assert "--radius 100000000" in cli("windows", source, "--radius", "1e8", code=1).stderr
    assert "only its own cell" in cli("windows", source, "--radius", 5).stderr
    filled = write("filled.asc", esri([[1, 2, -9999]]))
    assert "--nodata -9999" in cli("windows", filled, "--radius", 60, code=1).stderr
    distorted = geotiff("far.tif", [[1, 2]], 32617, 3_000_000, 3_700_000, 30)
    assert "with its scale on the ground" in cli("windows", distorted, "--radius", 60).stderr

    write("sites.csv", "site,x,y\na,500150,3699850\nb,500160,3699850\n")
    circles = "regions", source, "--zones", "sites.csv", "--radius", "60,300", "--max-cells", 150
    assert "--radius 300" in cli(*circles, code=1).stderr


def test_a_geotiff_has_a_named_band_for_each_radius_and_figure():
    source = geotiff("map.tif", blocks(11, 13), *PLACES["square"])
    classes = {1: "forest", 2: "field", 3: "water", 4: "water"}
    found = gridlake.windows(source, radius=[60, 90], value="forest", classes=classes, step=2)
    cli("plot", found.run_id, "-o", "out.tif")
    with rasterio.open("out.tif") as raster, rasterio.open(source) as whole:
        assert (raster.shape, raster.count, raster.crs) == ((6, 7), 22, whole.crs)
        assert raster.xy(2, 3) == whole.xy(4, 6)
        bands = dict(zip(raster.descriptions, raster.read(), strict=True))
    for name, band, column in (
        ("landscape_metrics", "shdi_90", "shdi"),
        ("class_metrics", "pland_forest_90", "pland"),
    ):
        row, col, value = table(found, name).filter(radius=90).select("row", "col", column)
        assert bands[band][row // 2, col // 2].tolist() == value.to_list()
        assert np.isfinite(bands[band]).sum() == len(value) < 42
    assert set(np.unique(bands["majority_60 (1 field, 2 forest, 3 water)"])[:-1]) == {1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("place", ["square", "degrees"])
def test_a_radius_whose_shapes_do_not_fit_the_budget_is_refused_with_one_that_would_do(place):
    source = geotiff("map.tif", random_map(0, 40, 2), *PLACES[place])
    large = "windows", source, "--radius", 100_000, "--memory"
    said = cli(*large, "100MB", code=1).stderr
    assert "--radius 100000 span" in said
    assert records(*large, said.split()[-1])[0]["windows"] > 0


def test_classes_that_are_the_same_number_stay_apart_in_a_raster():
    source = geotiff("map.tif", [[1, 2]], *PLACES["square"])
    run = gridlake.windows(source, radius=5, classes={"1": "01", "2": "1"})
    cli("plot", run.run_id, "-o", "a.tif")
    with rasterio.open("a.tif") as raster:
        band = raster.descriptions.index("majority_5 (1 01, 2 1)") + 1
        assert raster.read(band).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("cells", "value", "classes", "chosen"),
    [
        ("11;21\n41;11\n", "11,21", None, ["11", "21"]),
        ("11;21\n41;11\n", ["11, 21.0", "41"], None, ["11", "21", "41"]),
        ("oak;ash\noak, old;elm\n", "oak,ash", None, ["ash", "oak"]),
        ("oak;ash\noak, old;elm\n", "oak, old", None, ["oak, old"]),
        ("1;1\n1;1\n", "wet, low", {1: "dry", 2: "wet, low"}, ["wet, low"]),
    ],
)
def test_value_is_a_list_unless_it_names_a_class(cells, value, classes, chosen):
    source = write("map.csv", cells)
    result = gridlake.windows(source, radius=1, value=value, classes=classes, header=False)
    assert sorted(result.table("classes").collect()["value"]) == chosen
