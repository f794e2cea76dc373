import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pyogrio
import pyproj
import pytest
import shapely
from hypothesis import assume, example, given, settings
from maps import NO_DATA, esri, geotiff
from rasterio import CRS
from strategies import grids, spiral
from support import cli, write

import gridlake
from gridlake import plots
from gridlake.lake.history import History
from gridlake.lake.store import Lake
from gridlake.transforms.regions.outlines import as_wkb, trace
from gridlake.transforms.regions.patches import Spans

ALBERS = CRS.from_proj4("+proj=aea +lat_0=20 +lon_0=-90 +lat_1=29 +lat_2=45 +datum=WGS84")


def written(result, name):
    """The file's table and its coordinate system, as other programs read them."""
    lake = Lake.open(None)
    plots.polygons(lake, History(lake).find(result.run_id), Path(name))
    if name.endswith("parquet"):
        table = pyarrow.parquet.read_table(name)
        crs = json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["crs"]
        return table, crs and json.dumps(crs)
    about, table = pyogrio.read_arrow(name)
    return table.rename_columns([*table.column_names[:-1], "geometry"]), about["crs"]


def rings(shapes):
    return len(shapely.get_rings(shapely.get_parts(shapes)))


@settings(max_examples=20 * settings.default.max_examples)
@given(grids("AB."))
@example(["AAA", "A.A", "AA."])  # a hole that touches the outer ring
@example(["AAAA", "A.AA", "AA.A", "AAAA"])  # two holes that touch
@example(["AAAAA", "A...A", "A.A.A", "AA..A", "AAAAA"])  # a piece in a hole of another
@example(spiral(31))
def test_an_outline_is_the_union_of_its_cells(grid):
    patch = np.pad([[".AB".index(cell) for cell in row] for row in grid], ((0, 0), (1, 1)))
    assume(patch.any())
    spans = Spans.of(patch, 0)
    outlines = trace(spans.at(spans.patch.argsort(kind="stable")))
    shapes = shapely.from_wkb(as_wkb(outlines).to_pylist())
    assert shapely.get_num_coordinates(shapes).tolist() == outlines.points_by_region.tolist()
    for shape, number in zip(shapes, np.unique(spans.patch), strict=True):
        row, col = np.nonzero(patch[:, 1:] == number)
        assert shape.is_valid
        assert shape.equals(shapely.union_all(shapely.box(col, row, col + 1, row + 1)))
        assert shape.equals_exact(shapely.orient_polygons(shape))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "crs", "connectivity", "at_once"),
    [
        ("a.gpkg", ALBERS, 8, 1 << 20),
        ("a.gpkg", CRS.from_epsg(32617), 4, 60),
        ("a.parquet", ALBERS, 4, 20),
    ],
    ids=lambda value: str(value)[:10],
)
def test_valid_polygons_with_the_regions_measures(name, crs, connectivity, at_once, monkeypatch):
    for limit, times in (("CACHED_CELLS", 5), ("_REGIONS_AT_ONCE", 2), ("_FENCES_AT_ONCE", 10)):
        monkeypatch.setattr(f"gridlake.transforms.regions.polygons.{limit}", times * at_once)
    grid = np.random.default_rng(0).choice([1, 1, 1, 2, 2, NO_DATA], (30, 20))
    write("map.prj", crs.to_wkt())
    source = write("map.asc", esri(grid.tolist(), 10, 25, left=700))
    result = gridlake.regions(source, connectivity=connectivity, metrics=True, zone_size=25)
    table, found_crs = written(result, name)
    shapes = shapely.from_wkb(table["geometry"].to_pylist())
    assert table["region"].to_pylist() == list(range(1, result.summary.regions + 1))
    assert shapely.is_valid(shapes).all()
    assert shapely.equals_exact(shapes, shapely.orient_polygons(shapes)).all()
    assert shapely.get_num_coordinates(shapes).sum() == result.summary.sides + rings(shapes)
    for found, column in (
        (shapely.area(shapes), "map_area"),
        (shapely.area(shapes) / 1e4, "area_ha"),
        (shapely.length(shapes), "map_perimeter"),
        (shapely.get_x(shapely.centroid(shapes)), "centroid_x"),
        (shapely.get_y(shapely.centroid(shapes)), "centroid_y"),
    ):
        assert found.tolist() == pytest.approx(table[column].to_pylist())
    assert set(table["zone"].to_pylist()) == {"0_0", "1_0"}
    assert CRS.from_user_input(found_crs) == crs


@pytest.mark.parametrize(
    ("crs", "left", "top", "size"),
    [(32617, 300_000, 6_000_000, 1000), (32660, 700_000, 6_000_000, 1000), (4326, 200, 50, 0.1)],
    ids=["UTM", "across 180", "from 0 to 360"],
)
def test_geojson_is_in_wgs_84(crs, left, top, size):
    grid = np.random.default_rng(0).choice([1, 1, 1, 2], (6, 3)).repeat(40, axis=1)
    table, _ = written(
        gridlake.regions(geotiff("map.tif", grid, crs, left - 40 * size, top, size)), "a.geojson"
    )
    assert "crs" not in json.loads(Path("a.geojson").read_text())
    shapes = shapely.from_wkb(table["geometry"].to_pylist())
    assert shapely.is_valid(shapes).all()
    assert abs(shapely.get_coordinates(shapes)[:, 0]).max() <= 180
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    rows, cols = np.indices(grid.shape)
    for part in (0.02, 0.98):  # near the edges, which must bend as the rows do
        lon, lat = to_degrees.transform(left + (cols - 39.5) * size, top - (rows + part) * size)
        found = sum(
            int(value) * shapely.contains_xy(shape, (lon + 180) % 360 - 180, lat)
            for value, shape in zip(table["value"].to_pylist(), shapes, strict=True)
        )
        assert found.tolist() == grid.tolist()


def test_geojson_needs_a_coordinate_system():
    run = gridlake.regions(write("map.asc", esri([[1, 2]]))).run_id
    assert "run it with --crs" in cli("polygons", run, "-o", "a.geojson", code=1).stderr
    assert not Path("a.geojson").exists()


def test_grids_with_no_place_no_region_or_of_another_pipeline():
    table, crs = written(gridlake.regions(write("grid.txt", "AAB\n")), "a.parquet")
    assert shapely.from_wkb(table["geometry"][1].as_py()).bounds == (2, 0, 3, 1)
    assert crs is None
    empty = gridlake.regions(write("empty.txt", "A\n"), nodata="A")
    assert cli("polygons", empty.run_id, "-o", "a.gpkg").stderr == ""
    assert pyogrio.read_info("a.gpkg")["features"] == 0
    peeled = gridlake.peel(write("rolls.txt", "@"))
    assert "has no regions" in cli("polygons", peeled.run_id, "-o", "a.gpkg", code=2).stderr


def test_an_outline_that_is_too_long_is_refused_and_leaves_no_file(monkeypatch):
    run = gridlake.regions(write("grid.txt", "AAB\nABB\n")).run_id
    monkeypatch.setattr("gridlake.transforms.regions.polygons._BYTES_PER_FENCE", {"gpkg": 10**8})
    refusal = cli("polygons", run, "-o", "a.gpkg", "--memory", "1GB", code=1).stderr
    assert "has 6 sides, so --memory cannot be met; the least that would do is 1100MB" in refusal
    assert not Path("a.gpkg").exists()
    cli("polygons", run, "-o", "a.gpkg", "--memory", "1100MB")
    monkeypatch.setattr("gridlake.transforms.regions.polygons._MOST_SIDES", 5)
    assert "a polygon at most 5" in cli("polygons", run, "-o", "b.gpkg", code=1).stderr
