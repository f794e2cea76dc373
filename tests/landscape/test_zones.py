import json
from pathlib import Path

import numpy as np
import polars as pl
import pyogrio.raw
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from maps import LEVELS, NO_DATA, about, esri, maps, metric_rows
from rasterio import CRS, warp
from support import cli, query, solve, write

import gridlake

LEFT = 500_000
ONES = [[1] * 6] * 4  # 180 m by 120 m


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 4)
@given(maps(), st.sampled_from([8, 4]), st.integers(0, 2**32), st.booleans())
def test_each_zone_has_the_rows_of_its_clip(grid, connectivity, seed, squares):
    grid, rng = np.array(grid), np.random.default_rng(seed)
    row, col = np.indices(grid.shape)
    if squares:
        names, zoning = (
            np.char.add(np.char.add((row // 12).astype(str), "_"), (col // 12).astype(str)),
            {"zone_size": 12},
        )
    else:  # slanted stripes, so that a zone has several pieces
        codes = rng.permutation([1, 2, 3, NO_DATA])[(row + col * rng.integers(3)) // 5 % 4]
        names, zoning = (
            codes.astype(str),
            {"zones": write("zones.asc", esri(codes.tolist(), 10, 25))},
        )
    options = {"metrics": True, "connectivity": connectivity, "edge_depth": 1 + seed % 2}
    expected = {level: [] for level in LEVELS}
    for zone in sorted(set(names.flat) - {str(NO_DATA)}):
        clip = np.where(names == zone, grid, NO_DATA)
        alone = solve("regions", esri(clip.tolist(), 10, 25), **options)
        for level, rows in expected.items():
            rows += [
                {**each, "zone": zone, "region": 0}
                for each in metric_rows(alone.table(level).collect(), level)
            ]
    for route in ({"engine": "sql"}, {"audit": True} if squares else {"band_rows": 2}):
        result = solve("regions", esri(grid.tolist(), 10, 25), **options, **zoning, **route)
        for level, rows in expected.items():
            found = [
                {**each, "region": 0} for each in metric_rows(result.table(level).collect(), level)
            ]
            assert sorted(found, key=lambda each: each["zone"]) == about(rows), (level, route)


def box(left, right, bottom=0, top=120):
    return shapely.box(LEFT + left, bottom, LEFT + right, top)


def geojson(*features):
    """In degrees, as GeoJSON is."""
    listed = [
        {
            "type": "Feature",
            "properties": fields,
            "geometry": warp.transform_geom("EPSG:32617", "EPSG:4326", shape.__geo_interface__),
        }
        for shape, fields in features
    ]
    return write("zones.geojson", json.dumps({"type": "FeatureCollection", "features": listed}))


@pytest.fixture
def cover():
    write("map.prj", CRS.from_epsg(32617).to_wkt())
    return write("map.asc", esri(ONES, left=LEFT))


def areas():
    return query(
        "select zone, area from regions.regions "
        "join regions.region_zones using (run_id, region) order by all"
    )


def test_polygons_are_reprojected_and_hold_the_cells_whose_centres_they_hold(cover):
    features = [
        (box(0, 50), "west"),
        (box(50, 100), "mid"),
        (box(160, 400), "west"),
        (box(900, 999), "far"),
    ]
    zones = geojson(*((shape, {"name": name, "id": 1}) for shape, name in features))
    result = gridlake.regions(cover, zones=zones, zone_field="name")
    assert areas() == [("mid", 4), ("west", 4), ("west", 8)]
    assert result.notes == ("no cell with a value lies in 1 zone: 'far'",)
    assert result.table("cells").filter(pl.col("value").is_null()).collect().height == 8

    assert gridlake.regions(cover, zones=zones, zone_field="name").status == "unchanged"
    geojson((box(0, 180), {"name": "all"}))
    gridlake.regions(cover, zones=zones, zone_field="name")
    assert areas() == [("all", 24)]


@pytest.mark.parametrize("name", ["zones.gpkg", "zones.shp"])
def test_a_centre_on_a_shared_border_is_in_one_zone(name, cover):
    shapes = [box(0, 75, 0, 45), box(75, 180, 0, 45), box(0, 180, 45, 120)]
    pyogrio.raw.write(
        name,
        shapely.to_wkb(shapes),
        [np.array([1.0, 2, 3])],
        ["code"],
        geometry_type="Polygon",
        crs="EPSG:32617",
    )
    assert gridlake.regions(cover, zones=name).summary.area == 24
    assert [zone for zone, _ in areas()] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("features", "field", "cause"),
    [
        (
            [(box(0, 100), {"n": "a"}), (box(60, 180), {"n": "b"})],
            "n",
            "'a' and 'b' overlap, at row 0, col 2",
        ),
        ([(box(0, 100), {"name": "a"})], "nam", "unknown field 'nam'; did you mean 'name'"),
        ([(box(0, 100), {"a": 1, "b": 2})], None, "with --zone-field, one of a, b"),
        ([(box(0, 9), {"n": 1}), (box(9, 99), {"n": None})], "n", "feature 2 has no n"),
        ([(shapely.Point(LEFT, 0), {})], None, "feature 1 is a Point"),
    ],
)
def test_polygons_that_are_refused(features, field, cause, cover):
    with pytest.raises(gridlake.InputError, match=f"map.asc: --zones zones.geojson: .*{cause}"):
        gridlake.regions(cover, zones=geojson(*features), zone_field=field)


@pytest.mark.parametrize(
    ("zones", "crs", "cause"),
    [
        (esri(ONES, left=LEFT + 15), 32617, "origin or cell size"),
        (esri(ONES, 31, 30, left=LEFT), 32617, "origin or cell size"),
        (esri(ONES, left=LEFT), 32618, "coordinate system differs"),
    ],
)
def test_a_raster_on_another_grid_is_refused(zones, crs, cause, cover):
    write("zones.prj", CRS.from_epsg(crs).to_wkt())
    with pytest.raises(gridlake.InputError, match=f"on another grid.*{cause}"):
        gridlake.regions(cover, zones=write("zones.asc", zones))


def test_mistakes_in_the_flags_run_nothing(cover):
    for flags, cause in (
        (["--zones", "none.gpkg"], "none.gpkg: no such file"),
        (["--zones", cover, "--zone-size", 2], "only one of"),
        (["--zone-field", "name"], "needs zones"),
    ):
        assert cause in cli("regions", cover, *flags, code=2).stderr
    assert not Path("lake").exists()
