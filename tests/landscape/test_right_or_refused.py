"""A figure in metres, or a share, is right, or the map is refused with the flag that settles it."""

import json
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from maps import NO_DATA, esri, geotiff
from rasterio.control import GroundControlPoint
from support import cli, query, write

import gridlake
from gridlake.geo import systems

GEOD = pyproj.Geod(ellps="WGS84")
UTM = (32617, 500_000, 3_700_000, 30)
PLACE = {"crs": 32617, "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 3_700_000)}


def raster(name, rows, kind, scale=1, offset=0, **profile):
    cells = np.array(rows, kind)
    shape = {"height": len(cells), "width": len(cells[0]), "count": 1, "dtype": kind}
    with rasterio.open(name, "w", **shape, **(PLACE | profile)) as file:
        file.write(cells, 1)
        file.scales, file.offsets = [scale], [offset]
    return name


def shares(source, **options):
    found = gridlake.regions(source, metrics=True, **options).table("class_metrics")
    return dict(found.select("value", "pland").collect().rows())


def hectares(source, **options):
    result = gridlake.regions(source, metrics=True, **options)
    return result.table("landscape_metrics").collect()["ta"].item()


def placed(crs, lon, lat, size=1000):
    """A map of two by two cells whose corner is at some place on the earth."""
    system = pyproj.CRS(crs)
    to_map = pyproj.Transformer.from_crs(system.geodetic_crs, system, always_xy=True)
    return geotiff("map.tif", [[1, 2], [2, 1]], crs, *to_map.transform(lon, lat), size)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "fill"),
    [
        ("uint16", 65535),
        ("int16", -1),
        ("int16", 9999),
        ("float32", 3.4e38),
        ("float64", 255),
        ("float32", 2.5),
        ("text", 255),
        ("text", "NA"),
    ],
)
def test_a_value_that_is_hardly_a_class_needs_a_word(kind, fill):
    if kind == "text":
        rows = f"{'oak,ash' if fill == 'NA' else '1,2'},{fill},{fill}\n" * 2
        source, form = write("map.csv", rows), {"input_format": "csv"}
    else:
        source, form = raster("map.tif", [[1, 2, fill, fill]], kind), {}
    with pytest.raises(gridlake.InputError, match=r"row 0, col 2: .* hardly a class.* --nodata"):
        shares(source, **form)
    assert list(shares(source, nodata=fill, **form).values()) == [50, 50]
    assert sorted(shares(source, all_classes=True, **form).values()) == [25, 25, 50]


def test_values_that_are_classes():
    assert len(shares(raster("wide.tif", [[1, 255, 2]], "uint16"))) == 3
    assert shares(raster("mask.tif", [[0, 255]], "uint8")) == {"0": 50, "255": 50}
    with pytest.raises(gridlake.InputError, match="negative"):
        shares(raster("one class.tif", [[1, -9999]], "int16"))


def test_a_window_that_shows_two_values_is_no_mask():
    source = raster("map.tif", [[1, 255, *[2] * 9]], "uint8")
    with pytest.raises(gridlake.InputError, match="row 0, col 1: the value '255'"):
        shares(source, zones=write("sites.csv", "x,y\n500030,3699985\n"), radius=20)


def test_classes_list_a_value_by_name_or_range_and_not_by_a_star():
    source = raster("map.tif", [[1, 2, -5, 0.5]], "float32")
    with pytest.raises(gridlake.InputError, match="'-5' is negative"):
        shares(source, classes={1: "a", "*": "b"})
    table = write("classes.csv", "from,to,class\n-5,-5,\n0,1,low\n*,,high\n")
    assert shares(source, classes=table) == pytest.approx({"low": 200 / 3, "high": 100 / 3})


def test_a_fill_outside_the_zones_does_no_harm():
    zones = raster("zones.tif", [[7, 7, 0]], "uint8", nodata=0)
    assert shares(raster("map.tif", [[1, 2, 255]], "uint8"), zones=zones) == {"1": 50, "2": 50}


def test_a_jpeg_has_no_classes_for_certain():
    noise = np.random.default_rng(0).choice([10, 200], (16, 16))
    with pytest.raises(gridlake.InputError, match="changed by JPEG"):
        shares(raster("map.tif", noise, "uint8", compress="jpeg"))


@pytest.mark.sweep
@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_a_plain_run_counts_cells_and_has_no_metrics(engine):
    source = raster("map.tif", [[1, 2, -9999]], "int16")
    with pytest.warns(gridlake.GridlakeWarning, match="--nodata -9999") as raised:
        result = gridlake.regions(source, engine=engine)
    assert raised[0].filename == __file__
    assert result.summary.regions == 3
    for level in ("patch", "class", "landscape"):
        assert result.table(f"{level}_metrics").collect().is_empty()
    assert query("from regions.class_metrics") == []
    assert query("select has_metrics, caveat like '%negative%' from regions.scale") == [
        (False, True)
    ]
    with pytest.raises(gridlake.InputError, match="hardly a class"):
        gridlake.regions(source, store="class_metrics")


def test_scale_and_offset_are_applied():
    tenth = float(np.float32(0.1))
    source = raster("map.tif", [[100, 400, 400, 7]], "int16", tenth, 1, nodata=7)
    assert shares(source) == pytest.approx({"11": 100 / 3, "41": 200 / 3})
    assert gridlake.peel(source, occupied=41).summary.occupied == 2
    with pytest.raises(gridlake.InputError, match="'510' is the largest"):
        shares(raster("fill.tif", [[1, 2, 255]], "uint8", 2))
    header = "north: 30\nsouth: 0\neast: 60\nwest: 0\nrows: 1\ncols: 2\nmultiplier: 0.5\n"
    assert shares(write("grass.asc", f"{header}22 *\n")) == {"11": 100}


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["sinu", "moll", "eck4", "eqearth"])
def test_a_pseudocylindrical_map_is_not_taken_for_a_cylindrical_one(name):
    assert systems.radians_per_x(f"+proj={name} +lon_0=10 +ellps=WGS84") is None
    assert hectares(placed(f"+proj={name} +lon_0=10 +ellps=WGS84", 10, 40.6)) == pytest.approx(400)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("crs", "lon", "lat"),
    [(32617, -84, 0), (5070, -122, 48.5), (3035, -16.5, 28.3), (2263, -74, 40.7), (27572, 2, 52)],
    ids=["UTM", "Albers", "LAEA", "feet", "grads from Paris"],
)
def test_projections_that_pass_as_they_are(crs, lon, lat):
    assert gridlake.regions(placed(crs, lon, lat), metrics=True).notes == ()


@pytest.mark.sweep
@pytest.mark.parametrize(("crs", "lon", "lat", "true"), [(3413, 0, 88, 425), (32617, -66, 10, 374)])
def test_a_projection_that_distorts_has_a_scale_unless_its_plane_is_accepted(crs, lon, lat, true):
    source = placed(crs, lon, lat)
    assert hectares(source) == pytest.approx(true, abs=1)
    assert query("select area_scale from regions.scale") == [(pytest.approx(true / 400, abs=0.01),)]
    assert hectares(source, planar=True) == pytest.approx(400)
    assert query("select is_planar, area_scale from regions.scale") == [(True, None)]


@pytest.mark.slow
def test_the_limit_of_distortion_from_both_sides():
    def scaled(by):
        return placed(f"+proj=tmerc +k={by} +ellps=WGS84", 0, 45)

    assert hectares(scaled(1.0095)) == pytest.approx(400)
    assert hectares(scaled(1.0105)) == pytest.approx(400 / 1.0105**2, rel=1e-4)


@pytest.mark.slow
def test_only_where_there_is_data_does_distortion_count():
    europe = np.full((46, 65), NO_DATA)
    europe[10:40, 20:50] = 1
    assert hectares(geotiff("map.tif", europe, 3035, 900_000, 5_500_000, 100_000)) == 9e8
    assert query("select has_distances from regions.scale") == [(True,)]
    europe[0, 0] = 1
    assert hectares(geotiff("map.tif", europe, 3035, 900_000, 5_500_000, 100_000)) == 9.01e8
    assert query("select has_distances from regions.scale") == [(False,)]


@pytest.mark.slow
def test_planar_takes_mercator_s_plane_too():
    assert hectares(placed(3857, 10, 60)) == pytest.approx(100, rel=0.01)
    assert hectares(placed(3857, 10, 60), planar=True) == pytest.approx(400)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("crs", "left", "top", "size", "cause"),
    [
        (None, -180, 90, 1, "look like degrees"),
        (None, 10, 50, 2.5, "look like degrees"),
        (3857, 10, 50, 0.01, "look like degrees"),
        (4326, 500_000, 3_700_000, 30, "its rows are no parallels"),
        ('LOCAL_CS["World_Mollweide",UNIT["metre",1]]', 9e6, 5e6, 30, "--crs ESRI:54009"),
        ('LOCAL_CS["site grid",UNIT["metre",1]]', 9e6, 5e6, 30, None),
        (None, 0, 2, 1, None),
        (None, 500_000, 3_700_000, 0.5, None),
    ],
)
def test_a_georeference_that_does_not_fit_its_system(crs, left, top, size, cause):
    source = geotiff("map.tif", [[1, 2], [2, 1]], crs, left, top, size)
    if cause is None:
        assert hectares(source) == pytest.approx(4 * size**2 / 1e4)
    else:
        with pytest.raises(gridlake.InputError, match=cause):
            hectares(source)


def test_a_map_whose_place_is_lost_is_not_measured_in_cells_of_a_metre():
    points = [GroundControlPoint(*each, 5e5 + 30 * each[1], 4e6) for each in ((0, 0), (0, 1))]
    with pytest.raises(gridlake.InputError, match=r"control points .* --planar"):
        hectares(raster("map.tif", [[1, 2]], "uint8", gcps=points, transform=None))


def test_crs_gives_or_overrules_a_system_and_is_checked_first():
    source = write("map.asc", esri([[1, 2]], 100, 100, left=500_000))
    assert hectares(source, crs=pyproj.CRS(2263), planar=True) == pytest.approx(2 * 0.3048**2, 1e-5)
    assert "crs must be a coordinate system" in cli("peel", source, "--crs", "mars", code=2).stderr
    equal_earth = gridlake.regions(np.ones((1, 1)), transform=(9, 0, 0, 0, -9, 0), crs="EPSG:8857")
    assert pyproj.CRS(equal_earth.table("parameters").collect()["crs"].item()).to_epsg() == 8857


def test_two_datums_on_one_ellipsoid_are_two_systems():
    source = geotiff("map.tif", np.ones((40, 40)), 4265, 12, 42, 0.0002)
    centre = 12 + 20.5 * 0.0002, 42 - 20.5 * 0.0002
    point = shapely.Point(
        pyproj.Transformer.from_crs(4265, 4230, always_xy=True).transform(*centre)
    )
    feature = {
        "type": "Feature",
        "properties": {},
        "geometry": point.buffer(5e-5).__geo_interface__,
    }
    named = {"type": "name", "properties": {"name": "EPSG:4230"}}
    zones = json.dumps({"type": "FeatureCollection", "crs": named, "features": [feature]})
    gridlake.regions(source, zones=write("zones.geojson", zones))
    assert query("select row, col from regions.zone_cells") == [(20, 20)]

    other = geotiff("other.tif", np.ones((40, 40)), 4230, 12, 42, 0.0002)
    with pytest.raises(gridlake.InputError, match="its coordinate system differs"):
        gridlake.regions(source, zones=other)
    gridlake.regions(other)
    assert query("select count(distinct projection) from regions.parameters") == [(2,)]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("left", "width", "lon", "lat"),
    [(-180, 72, -179, 20), (0, 72, 1, -30), (-180, 72, 100, 86), (-175, 70, 172, 60)],
    ids=["180 degrees", "0 degrees", "over the pole", "across a gap"],
)
def test_a_circle_goes_on_round_the_earth(left, width, lon, lat):
    grid = np.random.default_rng(0).choice([1, 2, 3], (36, width))
    source = geotiff("map.tif", grid, 4326, left, 90, 5)
    sites = write("sites.csv", f"lon,lat\n{lon},{lat}\n")
    result = gridlake.regions(source, zones=sites, radius="1500km", metrics=True, audit=True)
    rows, cols = np.indices((36, 72)) + 0.5
    site = np.full(rows.shape, lon), np.full(rows.shape, lat)
    holds = GEOD.inv(*site, left + 5 * cols, 90 - 5 * rows)[2] <= 1.5e6
    [zone] = result.table("zones").collect().to_dicts()
    cells = result.table("cells").drop_nulls().select("row", "col", "value").collect().rows()
    found = [(r + zone["row_offset"], (c + zone["col_offset"]) % 72, int(v)) for r, c, v in cells]
    assert sorted(found) == [(r, c, grid[r, c]) for r, c in np.argwhere(holds[:, :width])]
    assert zone["coverage"] == pytest.approx(holds[:, :width].sum() / holds.sum())


def test_an_edge_depth_is_at_least_one_cell_and_is_reported():
    source = geotiff("map.tif", np.ones((5, 5)), *UTM)
    command = "regions", source, "--metrics", "--edge-depth"
    assert "under one cell, of up to 30 m" in cli(*command, "29.9m", code=1).stderr
    assert "an edge of 1 cell, or 30 m" in cli(*command, "30m").stdout
    assert query("select core from regions.patch_metrics") == [(pytest.approx(9 * 0.09),)]
    assert "an edge of 2 cells, or 60 m" in cli(*command, 2).stdout
    in_degrees = geotiff("degrees.tif", np.ones((5, 5)), 4326, 10, 60, 0.001)
    assert "up to 111" in cli("regions", in_degrees, "--edge-depth", "80m", code=1).stderr


@pytest.mark.parametrize(
    ("sites", "radius", "cause"),
    [
        ("x,y\n3699985,500015\n", 50, "seem to be swapped"),
        ("x,y\n33.4393,-80.9998\n", 50, "degrees, and swapped"),
        ("lon,lat\n80.9998,33.4393\n", 50, "a minus sign"),
        ("x,y\n1,2\n", 50, "another coordinate system"),
        ("x,y\n500030,3699970\n", 5, "a larger --radius"),
    ],
)
def test_no_site_on_the_map_is_refused_with_the_likely_cause(sites, radius, cause):
    source = geotiff("map.tif", np.ones((9, 9)), *UTM)
    with pytest.raises(gridlake.InputError, match=cause):
        gridlake.regions(source, zones=write("sites.csv", sites), radius=radius)


def test_no_zone_on_the_map_is_refused():
    zones = geotiff("zones.tif", [[1]], 32617, 800_000, 3_700_000, 30)
    with pytest.raises(gridlake.InputError, match="no zone lies on the map"):
        gridlake.regions(geotiff("map.tif", [[1]], *UTM), zones=zones)


def test_a_radius_with_an_exponent_and_radii_one_by_one():
    sites = "--zones", write("sites.csv", "x,y\n500015,3699985\n")
    cli("regions", geotiff("map.tif", [[1]], *UTM), *sites, "--radius", "1e5", "--radius", 50)
    assert query("select radius from regions.zones order by 1") == [(50,), (1e5,)]


def test_line_breaks_in_quotes_keep_the_numbers_of_later_lines():
    table = 'value,class,"a long\nremark"\n1,oak,"wet\n\nin spring"\n2,6" ash,\n3\n'
    with pytest.raises(gridlake.UsageError, match="line 7, column 1: this line has no class"):
        shares(source := write("map.asc", esri([[1, 2]])), classes=write("classes.csv", table))
    write("classes.csv", table.removesuffix("3\n"))
    assert shares(source, classes=Path("classes.csv")) == {"oak": 50, '6" ash': 50}


def test_a_table_that_names_no_class_is_refused():
    with pytest.raises(gridlake.UsageError, match="gives no value a class"):
        shares(write("map.asc", esri([[1]])), classes=write("classes.csv", "value,class\n1,\n"))


def test_the_smallest_budget_still_measures_a_small_map():
    assert shares(write("grid.txt", "AB\n"), memory="1KB") == {"A": 50, "B": 50}
