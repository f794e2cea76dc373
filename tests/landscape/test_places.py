"""Zones that are cut out of a map: circles around sites, and polygons that overlap."""

import json

import numpy as np
import polars as pl
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from maps import LEVELS, NO_DATA, about, blocks, geotiff, maps, metric_rows
from strategies import both_engines
from support import cli, query, webhook, write

import gridlake

GEOD = pyproj.Geod(ellps="WGS84")
UTM, DEGREES = (32617, 500_000, 3_700_000, 30, -30), (4326, 179.995, -40, 0.0004, -0.0003)


def distances(place, site, shape, margin):
    """From a site, as row and col, to the centres of the map's cells and of some past its rim."""
    crs, left, top, width, height = place
    rows, cols = np.indices(np.add(shape, 2 * margin)) + 0.5 - margin
    if crs != 4326:
        return np.hypot((rows - site[0]) * height, (cols - site[1]) * width)
    x, y = np.full(rows.shape, left + site[1] * width), np.full(rows.shape, top + site[0] * height)
    return GEOD.inv(x, y, left + cols * width, top + rows * height)[2]


def without(frame, *names):
    return frame.drop("run_id", "job", "input", *names, strict=False)


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 6)
@given(maps(), st.integers(0, 2**32))
@pytest.mark.parametrize("place", [UTM, DEGREES], ids=["projected", "degrees"])
def test_each_circle_has_the_rows_of_its_clip(place, grid, seed):
    grid, (_, left, top, width, height) = np.array(grid), place
    sites = np.random.default_rng(seed).random((2, 2)) * grid.shape
    lines = [
        f"s{at},{left + col * width},{top + row * height}" for at, (row, col) in enumerate(sites)
    ]
    table = write("sites.csv", "\n".join(["site,x,y", *lines]))
    options = {
        "metrics": True,
        "connectivity": 8,
        "edge_depth": ["70m", 1][seed % 2],
        "force": True,
    }
    source = geotiff("map.tif", grid, *place)
    results = [
        gridlake.regions(source, zones=table, radius=[250], job=f"job{at}", **options, **route)
        for at, route in enumerate(both_engines(seed))
    ]
    zones = [result.table("zones").collect() for result in results]  # a view, and slow to plan
    for at, site in enumerate(sites):
        holds = distances(place, site, grid.shape, margin=10) <= 250
        clip = np.where(holds[10:-10, 10:-10], grid, NO_DATA)
        alone = gridlake.regions(geotiff("clip.tif", clip, *place), **options)
        expected = without(
            alone.table("regions").sort("region").collect(), "region", "^m.._(row|col)$"
        )
        for result, its_zones in zip(results, zones, strict=True):
            own = pl.col("zone") == f"s{at}_250"
            for level in LEVELS:
                found, rows = (
                    [{**row, "zone": 0, "region": 0} for row in metric_rows(each.collect(), level)]
                    for each in (result.table(level).filter(own), alone.table(level))
                )
                assert found == about(rows, 1e-7), level
            regions = result.table("regions").join(
                result.table("region_zones").filter(own), "region", "semi"
            )
            assert regions.sort("region").select(expected.columns).collect().to_dicts() == about(
                expected.to_dicts()
            )
            [zone] = its_zones.filter(own).to_dicts()
            assert zone["coverage"] == pytest.approx((clip != NO_DATA).sum() / holds.sum())
            cells = result.table("zone_cells").filter(own).collect()
            on_the_map = {
                (row + zone["row_offset"], col + zone["col_offset"])
                for row, col in cells.select("row", "col").rows()
            }
            assert on_the_map == set(map(tuple, np.argwhere(clip != NO_DATA).tolist()))


def boxes(*corners, crs="EPSG:32617"):
    features = [
        {
            "type": "Feature",
            "properties": {"name": f"z{at}"},
            "geometry": shapely.box(*each).__geo_interface__,
        }
        for at, each in enumerate(corners)
    ]
    named = {"type": "name", "properties": {"name": crs}}
    return write(
        "zones.geojson",
        json.dumps({"type": "FeatureCollection", "crs": named, "features": features}),
    )


def test_polygons_that_overlap_are_cut_out_and_their_patches_lie_on_the_map():
    source = geotiff("map.tif", [[1] * 10] * 10, *UTM)
    corners = [(500_000, 3_699_850, 500_150, 3_700_150), (500_090, 3_699_700, 500_300, 3_699_940)]
    zones = boxes(*corners)
    assert "--cut-out" in cli("regions", source, "--zones", zones, code=1).stderr
    result = gridlake.regions(source, zones=zones, cut_out=True, audit=True)
    assert query("select zone, site, cells, coverage from regions.zones order by 1") == [
        ("z0", None, 25, 0.5),
        ("z1", None, 56, 1),
    ]
    patches = result.polygons().sort_values("zone")
    assert patches.bounds.to_numpy().tolist() == [[*corners[0][:3], 3_700_000], list(corners[1])]
    assert patches.centroid.x.tolist() == pytest.approx(patches["centroid_x"].tolist())
    assert patches.centroid.y.tolist() == pytest.approx(patches["centroid_y"].tolist())
    assert "cut out" in cli("plot", result.run_id, "-o", "a.tif", code=2).stderr


def test_only_the_windows_of_a_map_are_read():
    profile = {"height": 60_000, "width": 60_000, "count": 1, "dtype": "uint8", "crs": 32617}
    place = rasterio.Affine(10, 0, 200_000, 0, -10, 4_000_000)
    with rasterio.open(
        "vast.tif", "w", transform=place, tiled=True, sparse_ok=True, **profile
    ) as vast:
        vast.write(np.ones((50, 100), "uint8"), 1, window=((29_950, 30_000), (29_950, 30_050)))
    gridlake.regions("vast.tif", zones=write("a.csv", "x,y\n500000,3700000\n"), radius=100)
    assert query("select value, area from regions.classes order by 1") == [("0", 158), ("1", 158)]


def test_sites_of_a_layer_in_a_job_and_one_off_the_map():
    geotiff("map.tif", blocks(20, 20), *UTM)
    lon, lat = pyproj.Transformer.from_crs(32617, 4326, always_xy=True).transform(
        500_300, 3_699_700
    )
    features = [
        {
            "type": "Feature",
            "properties": {"name": name, "n": 1},
            "geometry": {"type": "Point", "coordinates": at},
        }
        for name, at in (("oak", [lon, lat]), ("far", [100, 0]))
    ]
    write("sites.geojson", json.dumps({"type": "FeatureCollection", "features": features}))
    job = 'pipeline = "regions"\ninputs = "map.tif"\nsettle = 0\nzones = "sites.geojson"\n'
    write("gridlake.toml", f"[jobs.a]\n{job}radius = [30, 62.5]\n")
    assert "no cell with a value lies in 2 zones: 'far_30', 'far_62.5'" in cli("run").stderr
    inner = (blocks(20, 20)[9:11, 9:11] != NO_DATA).sum()
    assert query(
        "select zone, site, radius, cells, coverage from regions.zones where radius = 30 order by 1"
    ) == [
        ("far_30", "far", 30, 0, 0),
        ("oak_30", "oak", 30, inner, inner / 4),
    ]


@pytest.mark.parametrize(
    ("sites", "radius", "code", "cause"),
    [
        ("site,x,y\na,1,2\n", "0", 2, "lengths above 0"),
        ("site,x,y\na,1,2\nb,,\n", "9", 1, "line 3: the site 'b' has no coordinates"),
        ("site,x,y\na,1,2\na,3,4\n", "9", 1, "line 3: two sites are named 'a'"),
        ("site,lon,lat\na,33°N,2\n", "9", 1, "line 2: the site 'a' has '33°N' for a coordinate"),
        ("site,lon,lat\na,500000,3700000\n", "9", 1, "which is nowhere"),
        ("site,place\na,here\n", "9", 1, "a table with lon and lat or with x and y"),
    ],
)
def test_sites_that_are_refused(sites, radius, code, cause):
    flags = "--zones", write("sites.csv", sites), "--radius", radius
    assert cause in cli("regions", geotiff("map.tif", [[1]], *UTM), *flags, code=code).stderr


@pytest.mark.parametrize("form", ["link", "URL", "name", "vrt", "gml"])
def test_a_file_of_zones_fetches_nothing(form):
    source = geotiff("map.tif", [[1]], *UTM)
    with webhook() as (port, received):
        url = f"http://127.0.0.1:{port}/crs"
        text = boxes((0, 0, 1, 1), crs=url).read_text()
        text = {
            "vrt": "<OGRVRTDataSource><OGRVRTLayer name='a'>"
            f"<SrcDataSource>{url}</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>",
            "gml": f"<FeatureCollection xmlns:xsi='x' xsi:schemaLocation='a {url}'/>",
            "name": text,
        }.get(
            form, text.replace('"name", "properties": {"name"', f'"{form}", "properties": {{"href"')
        )
        cli(
            "regions",
            source,
            "--zones",
            write("zones.geojson", text),
            code=None if form == "name" else 1,
        )
    assert received == []
