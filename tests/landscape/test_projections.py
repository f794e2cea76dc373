"""On any projection, a figure that is given lies within 2% of that of pyproj's `Geod`."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pyproj
import pytest
from maps import geotiff
from polars.testing import assert_frame_equal
from support import cli, query, write

import gridlake
from gridlake.geo import distortion

MODIS = "+proj=sinu +R=6371007.181"
ALBERS = "ESRI:102008"  # of North America
# Two patches of each class lie apart along a row, a column or a diagonal. Class 5 is around them.
COVER = np.full((12, 12), 5)
COVER[1:3, 1:4] = COVER[1:3, 8:11] = 1
COVER[4, 1] = COVER[9:11, 1] = 2
COVER[4, 4] = COVER[9, 9] = 3
COVER[4, 9] = COVER[9, 4] = 4
PATCHES = [  # in reading order after class 5: the first and last row, and the first and last column
    *[(1, 2, 1, 3), (1, 2, 8, 10), (4, 4, 1, 1), (4, 4, 4, 4)],
    *[(4, 4, 9, 9), (9, 10, 1, 1), (9, 9, 4, 4), (9, 9, 9, 9)],
]
ALL, NO_CIRCLE, NO_DISTANCES, NO_LENGTHS = (
    {"perim", "enn", "circle"},
    {"perim", "enn"},
    {"perim"},
    set(),
)
# The system, the longitude and latitude of the map's centre, its cells' size, and what is given.
PLACES = {
    "MODIS in Iowa": (MODIS, -93, 42, 463.3, NO_DISTANCES),
    "a MODIS tile": (MODIS, -93, 42, 90_000, NO_LENGTHS),
    "Mollweide in China": ("ESRI:54009", 110, 35, 1000, NO_DISTANCES),
    "Mollweide over Asia": ("ESRI:54009", 90, 35, 300_000, NO_LENGTHS),
    "Equal Earth in Australia": ("EPSG:8857", 135, -25, 1000, NO_DISTANCES),
    "Albers in Kansas": (ALBERS, -96.5, 38.5, 30, ALL),
    "Albers in Kentucky": (ALBERS, -84, 38, 30, NO_CIRCLE),
    "Albers in California": (ALBERS, -121, 38, 30, NO_DISTANCES),
    "Albers over a continent": (ALBERS, -96, 45, 400_000, NO_LENGTHS),
    "LAEA far from its centre": ("EPSG:3035", 70, 45, 1000, NO_DISTANCES),
    "polar EASE": ("EPSG:6931", 0, 45, 1000, ALL),
    "global EASE": ("EPSG:6933", 20, 60, 9000, ALL),
    "Canada Atlas Lambert": ("EPSG:3978", -100, 62, 30, ALL),
    "Statistics Canada Lambert": ("EPSG:3347", -80, 43, 30, ALL),
    "polar stereographic": ("EPSG:3413", 0, 88, 1000, ALL),
    "UTM far from its meridian": ("EPSG:32617", -66, 10, 30, ALL),
    "UTM": ("EPSG:32617", -82, 33, 30, ALL),
    "Mercator": ("EPSG:3857", 10, 60, 100, ALL),
    "feet far from home": ("EPSG:2263", -74, 25, 100, ALL),
}


class Map:
    """COVER, saved around some place, with its sizes by `Geod`."""

    def __init__(self, crs, lon, lat, size, name="map.tif", cover=COVER):
        system = pyproj.CRS(crs)
        self.geod, self.size = system.get_geod(), size
        self.angles = pyproj.Transformer.from_crs(system, system.geodetic_crs, always_xy=True)
        x, y = self.angles.transform(lon, lat, direction="INVERSE")
        self.left, self.top = x - size * len(cover) / 2, y + size * len(cover) / 2
        self.path = geotiff(name, cover, crs, self.left, self.top, size)

    def place(self, rows, cols):
        x, y = self.left + self.size * np.array(cols), self.top - self.size * np.array(rows)
        return self.angles.transform(x, y)

    def distance(self, one, other):
        return self.geod.inv(*self.place(*one), *self.place(*other))[2]

    def box(self, top, bottom, left, right):
        """Its area in ha, its perimeter and its diameter."""
        corners = [(top, left), (top, right + 1), (bottom + 1, right + 1), (bottom + 1, left)]
        sides = zip(corners, corners[1:] + corners[:1], strict=True)
        outline = np.concatenate([np.linspace(*ends, 20, endpoint=False) for ends in sides])
        area, perimeter = self.geod.polygon_area_perimeter(*self.place(*outline.T))
        diameter = max(self.distance(*ends) for ends in combinations(corners, 2))
        return abs(area) / 10_000, perimeter, diameter

    def within(self, row, col, radius):
        """How many cells have their centres within a radius of one cell's."""
        cells = np.argwhere(COVER) + 0.5
        return sum(self.distance((row + 0.5, col + 0.5), cell) <= radius for cell in cells)


def centres(top, bottom, left, right):
    return [(r + 0.5, c + 0.5) for r in range(top, bottom + 1) for c in range(left, right + 1)]


def near(expected):
    return pytest.approx(expected, rel=0.02)


@pytest.mark.sweep(every=8)
@pytest.mark.parametrize("name", PLACES)
def test_every_figure_is_right_or_null(name):
    *place, given = PLACES[name]
    ground = Map(*place)
    result = gridlake.regions(ground.path, metrics=True)
    patches = result.table("patch_metrics").sort("region").collect()[1:]
    for figures, like in {"perim": "para frac", "enn": "gyrate", "circle": ""}.items():
        for figure in (figures, *like.split()):
            assert patches[figure].null_count() == (0 if figures in given else 8), figure

    boxes, values = [ground.box(*box) for box in PATCHES], patches["value"].to_list()
    for at, patch in enumerate(patches.iter_rows(named=True)):
        area, perimeter, diameter = boxes[at]
        assert patch["area_ha"] == near(area)
        cells = centres(*PATCHES[at])
        if "perim" in given:
            assert (patch["perim"], patch["para"]) == near((perimeter, perimeter / area))
        if "enn" in given:
            [twin] = [box for box, value in zip(PATCHES, values, strict=True)
                      if value == patch["value"] and box != PATCHES[at]]  # fmt: skip
            apart = min(ground.distance(one, other) for one in cells for other in centres(*twin))
            assert patch["enn"] == near(apart)
        if len(cells) > 1 and "perim" in given:
            assert patch["frac"] == near(2 * np.log(perimeter / 4) / np.log(area * 10_000))
        if len(cells) > 1 and "enn" in given:
            middle = np.mean(cells, axis=0)
            assert patch["gyrate"] == near(np.mean([ground.distance(middle, one) for one in cells]))
        if len(cells) > 1 and "circle" in given:
            assert 1 - patch["circle"] == near(area * 10_000 / (np.pi * diameter**2 / 4))

    whole, _, _ = ground.box(0, 11, 0, 11)
    area, edge, _ = np.sum(boxes[:2], axis=0)
    first = result.table("class_metrics").filter(value="1").collect().row(0, named=True)
    expected = {"ca": area, "pland": 100 * area / whole, "pd": 200 / whole}
    if "perim" in given:
        expected |= {"te": edge, "ed": edge / whole}
    else:
        assert (first["te"], first["ed"]) == (None, None)
    assert {figure: first[figure] for figure in expected} == near(expected)
    flags = result.table("scale").select("has_lengths", "has_distances", "has_circle").collect()
    assert flags.row(0) == ("perim" in given, "enn" in given, "circle" in given)
    assert ("null" in "".join(result.notes)) == (given != ALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Albers in Kansas", "MODIS in Iowa", "a MODIS tile"])
def test_the_engines_agree(name):
    source = Map(*PLACES[name][:4]).path
    options = {"metrics": True, "zone_size": 7, "band_rows": 5}
    if name == "Albers in Kansas":
        options["edge_depth"] = "60m"
    runs = [gridlake.regions(source, engine=by, lake=by, **options) for by in ("polars", "sql")]
    for table in ("ground_sizes", "patch_metrics", "class_metrics", "landscape_metrics"):
        found = [run.table(table).drop("run_id").collect() for run in runs]
        key = [column for column in ("region", "zone", "value") if column in found[0].columns]
        assert_frame_equal(*(frame.sort(key) for frame in found), abs_tol=1e-7)


def test_a_class_that_a_zone_lacks_has_no_edge_where_lengths_are_null():
    result = gridlake.regions(Map(*PLACES["a MODIS tile"][:4]).path, metrics=True, zone_size=6)
    classes = result.table("zone_classes").collect()
    assert classes["pland"].min() == 0
    assert classes["te"].null_count() == classes["ed"].null_count() == classes.height


@pytest.mark.slow
def test_pafrac_is_null_where_lengths_are():
    stairs = np.triu(np.arange(1, 13)[None].repeat(12, 0)) + 10
    for name, is_given in (("MODIS in Iowa", True), ("a MODIS tile", False)):
        result = gridlake.regions(Map(*PLACES[name][:4], cover=stairs).path, metrics=True)
        assert result.table("landscape_metrics").collect()["pafrac"].has_nulls() != is_given


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "radius"),
    [("Albers in Kansas", 87), ("MODIS in Iowa", 1200), ("Canada Atlas Lambert", 91)],
)
def test_circles_and_windows_hold_the_cells_within_their_radius_on_the_ground(name, radius):
    ground = Map(*PLACES[name][:4])
    x, y = ground.left + 6.5 * ground.size, ground.top - 5.5 * ground.size
    sites = write("sites.csv", f"x,y\n{x},{y}\n")
    figures = ["cells", "shdi", "te", "ed"]
    circle = gridlake.regions(ground.path, zones=sites, radius=radius, metrics=True)
    cut = circle.table("zones").join(circle.table("landscape_metrics"), "zone").select(figures)
    windows = gridlake.windows(ground.path, radius=radius).table("landscape_metrics")
    window = windows.filter(row=5, col=6).select(figures).collect().row(0)
    assert window[0] == ground.within(5, 6, radius)
    assert window == pytest.approx(cut.collect().row(0), rel=1e-3)
    on_the_plane = gridlake.windows(ground.path, radius=radius, planar=True)
    planar = on_the_plane.table("landscape_metrics").filter(row=5, col=6).select(figures)
    assert planar.collect().row(0) != pytest.approx(window, rel=0.02)


@pytest.mark.sweep
@pytest.mark.parametrize("zones", [{}, {"zones": "sites.csv", "radius": 20, "border": True}])
def test_an_edge_depth_is_measured_on_the_ground(zones):
    """Cells of 30 m are 28.5 m on the ground here, so 58 m reaches two of them and not one."""
    cover = np.ones((5, 5))
    cover[0, 2] = 2
    ground = Map("+proj=tmerc +k=1.0526 +ellps=WGS84", 0, 45, 30, cover=cover)
    write("sites.csv", f"x,y\n{ground.left + 75},{ground.top - 75}\n")
    for depth, has_core in (("56m", True), ("58m", False)):
        result = gridlake.regions(ground.path, metrics=True, edge_depth=depth, **zones)
        assert (result.table("landscape_metrics").collect()["tca"].item() > 0) == has_core


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "command", "cause"),
    [
        ("a MODIS tile", "windows --radius 200000", "circles of --radius"),
        ("a MODIS tile", "regions --zones sites.csv --radius 500000", "circles of --radius"),
        ("MODIS in Iowa", "windows --radius 1000 --square", "lengths of --square"),
        ("MODIS in Iowa", "regions --edge-depth 1km", "lengths of --edge-depth"),
    ],
)
def test_a_length_that_cannot_be_right_is_refused(name, command, cause):
    write("sites.csv", "lon,lat\n-93,42\n")
    pipeline, *flags = command.split()
    source = Map(*PLACES[name][:4]).path
    said = cli(pipeline, source, *flags, code=1).stderr
    assert cause in said
    assert "--planar" in said
    cli(pipeline, source, *flags, "--planar")


def test_areas_that_no_one_scale_suits_are_refused():
    source = Map("EPSG:3978", -95, 55, 300_000).path
    with pytest.raises(gridlake.InputError, match=r"varies over the map, .* areas .* --planar"):
        gridlake.regions(source, metrics=True)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["a MODIS tile", "Canada Atlas Lambert"])
def test_change_has_true_areas(name):
    ground = Map(*PLACES[name][:4], name="before.tif")
    Map(*PLACES[name][:4], name="after.tif", cover=np.where(COVER == 1, 5, COVER))
    cli("regions", "before.tif", "after.tif")
    lost = near(sum(ground.box(*box)[0] for box in PATCHES[:2]))
    dates = "('before.tif', 'after.tif')"
    assert query(f"select area_ha from regions.transitions{dates} where before != after") == [
        (lost,)
    ]
    assert query(f"select sum(area_ha) from regions.fates{dates} where fate = 'lost'") == [(lost,)]


@pytest.mark.sweep
@pytest.mark.parametrize("was_refused", [False, True])
def test_an_input_whose_file_has_gone_keeps_or_gains_its_scale(was_refused, monkeypatch):
    Path("inbox").mkdir()
    ground = Map(*PLACES["Canada Atlas Lambert"][:4], name="inbox/map.tif")
    with monkeypatch.context() as patch:
        if was_refused:  # as release 0.4 stored it
            refusal = "'Lambert' puts areas 6.1% off here; reproject the map to a local system"
            patch.setattr(distortion, "assess", lambda *_: distortion.Verdict(refusal=refusal))
        gridlake.batch("regions", "inbox")
    Path(ground.path).unlink()
    kept = gridlake.batch("regions", "inbox", on_missing="keep", metrics=True, connectivity=8)[-1]
    whole = kept.table("landscape_metrics").collect()["ta"].item()
    assert whole == pytest.approx(ground.box(0, 11, 0, 11)[0], rel=1e-3)
