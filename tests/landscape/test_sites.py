"""Sites that are ready for a model: their own columns, every class, and cores beyond the rim."""

import json
from pathlib import Path

import geopandas
import numpy as np
import polars as pl
import pytest
import shapely
from maps import NO_DATA, geotiff
from polars.testing import assert_frame_equal
from support import query, write

import gridlake

PLACES = {
    "square": (32617, 500_000, 3_700_000, 30, -30),
    "oblong": (32617, 500_000, 3_700_000, 20, -35),
    "degrees": (4326, 20, 70, 0.0008, -0.0003),
}
SITES = (
    "site;x;y;birds;height;plot;note\nb;500105;3699895;7;1,5;007;\na;500495;3699895;NA;2;12;wet\n"
)


def halves():
    """Forest in the west, and in the east a field with a pond."""
    grid = np.repeat([[1] * 10 + [2] * 10], 7, axis=0)
    grid[3, 16] = 3
    return geotiff("map.tif", grid, *PLACES["square"])


def circles(**options):
    classes = {1: "forest", 2: "field", 3: "water"}
    sites = write("sites.csv", SITES)
    return gridlake.regions(halves(), classes=classes, zones=sites, radius=[30, 150], **options)


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"metrics": True}, {"metrics": True, "engine": "sql"}])
def test_a_class_that_a_circle_lacks_counts_as_none(options):
    circles(**options)
    water = "select site, pland, np from regions.zone_classes where value = 'water' and radius = 30"
    assert sorted(query(water)) == [("a", 20, 1), ("b", 0, 0)]


def test_sites_keep_their_own_columns():
    result = circles()
    sites = result.sites()
    assert sites.columns[:7] == ["site", "x", "y", "birds", "height", "plot", "note"]
    assert sites[:, :7].rows() == [
        ("b", 500105, 3699895, 7, 1.5, "007", None),
        ("a", 500495, 3699895, None, 2, "12", "wet"),
    ]
    assert sites.width == 7 + 2 * (1 + 3 * 9)
    assert sites.select("pland_water_30", "pland_forest_30").rows() == [(0, 100), (20, 0)]
    assert sites["coverage_30"].to_list() == [1, 1]
    assert sites["coverage_150"].max() < 1
    assert "the map's rim cuts off 2 of 4 circles" in "".join(result.notes)
    assert query("select distinct attributes ->> 'note' from regions.zones where site = 'a'") == [
        ("wet",)
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["zones.gpkg", "zones.shp", "zones.parquet"])
@pytest.mark.parametrize("cut_out", [False, True])
def test_a_zone_has_the_fields_that_its_polygons_agree_on(name, cut_out):
    boxes = [shapely.box(500_000 + x, 3_699_790, 500_150 + x, 3_700_000) for x in (0, 150, 450)]
    fields = {"name": ["west", "west", "east"], "site": ["Łąka"] * 3, "ha": [1, 2, np.nan]}
    zones = geopandas.GeoDataFrame(fields | {"id": [2**53 + 1] * 3}, geometry=boxes, crs=32617)
    zones = zones if name != "zones.shp" else zones.assign(id=7)
    zones.to_parquet(name) if name.endswith("parquet") else zones.to_file(name)
    result = gridlake.regions(halves(), zones=name, zone_field="name", cut_out=cut_out)
    expected = {"site": "Łąka", "ha": None, "id": zones["id"][0]}
    assert [json.loads(each) for (each,) in query("select attributes from regions.zones")] == [
        expected
    ] * 2
    assert result.sites().select("site", "site_own", "pland_1").rows() == [
        ("west", "Łąka", 100),
        ("east", "Łąka", 0),
    ]


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("encoding", ["UTF-8", "CP1252"])
@pytest.mark.parametrize(("field", "value"), [("name", "Vandœuvre"), ("année", "1999")])
def test_a_shapefile_that_names_no_encoding(encoding, field, value):
    box = shapely.box(500_000, 3_699_790, 500_150, 3_700_000)
    zones = geopandas.GeoDataFrame({field: [value]}, geometry=[box], crs=32617)
    zones.to_file("zones.shp", encoding=encoding)
    Path("zones.cpg").unlink()
    result = gridlake.regions(halves(), zones="zones.shp", zone_field=field)
    assert query("select zone from regions.zones") == [(value,)]
    assert ("Windows-1252" in "".join(result.notes)) == (encoding == "CP1252")


def test_the_encoding_of_sites_and_of_a_shapefile_can_be_named():
    box = shapely.box(500_000, 3_699_790, 500_150, 3_700_000)
    zones = geopandas.GeoDataFrame({"name": ["лес"]}, geometry=[box], crs=32617)
    zones.to_file("zones.shp", encoding="CP1251")
    Path("zones.cpg").unlink()
    Path("sites.csv").write_text("name,x,y\nлуг,500075,3699895\n", "cp1251")
    cover = halves()
    gridlake.regions(cover, zones="zones.shp")
    gridlake.regions(cover, zones="zones.shp", encoding="cp1251")
    assert ("лес",) in query("select zone from regions.zones")
    gridlake.regions(cover, zones="sites.csv", radius=60, encoding="cp1251")
    assert ("луг_60",) in query("select zone from regions.zones")


def test_a_shapefile_with_bytes_that_fit_neither_encoding_keeps_its_zones():
    box = shapely.box(500_000, 3_699_790, 500_150, 3_700_000)
    fields = {"name": ["west"], "town": ["Mühlau"]}
    geopandas.GeoDataFrame(fields, geometry=[box], crs=32617).to_file("zones.shp", encoding="CP850")
    Path("zones.cpg").unlink()
    result = gridlake.regions(halves(), zones="zones.shp", zone_field="name")
    assert query("select zone from regions.zones") == [("west",)]
    assert "no .cpg file" in "".join(result.notes)


@pytest.mark.parametrize("form", ["{}", "Our plots:\n\n```csv\n{}```\n"])
def test_a_site_keeps_a_note_of_several_paragraphs(form):
    table = form.format('id,x,y,note\n1,500105,3699895,"wet\n\nin May"\n2,500495,3699895,dry\n')
    result = gridlake.regions(halves(), zones=write("sites.csv", table), radius=30)
    assert result.sites()["note"].to_list() == ["wet\n\nin May", "dry"]


@pytest.mark.parametrize("footer", ["Total;1000600;7399790;7", "MEAN:;500300;3699895"])
def test_a_spreadsheet_s_footer_is_no_site(footer):
    with pytest.raises(gridlake.InputError, match=r"line 4.* seems to sum up the sites"):
        gridlake.regions(halves(), zones=write("sites.csv", SITES + footer), radius=30)


def test_a_run_with_no_zones_has_no_sites():
    with pytest.raises(gridlake.UsageError, match="no sites"):
        gridlake.regions(halves()).sites()


def land(seed):
    rng = np.random.default_rng(seed)
    grid = rng.choice([1, 1, 2, 3], (4, 4)).repeat(10, 0).repeat(11, 1)
    return np.where(rng.random(grid.shape) < 0.006, rng.choice([4, NO_DATA], grid.shape), grid)


def cores_on_the_map(result):
    """The cells of each zone, and whether each is core."""
    zones = result.table("zones").select("zone", "row_offset", "col_offset")
    core = result.table("core_cells").select("row", "col", is_core=True)
    cells = result.table("zone_cells").join(core, ["row", "col"], "left").join(zones, "zone")
    place = pl.col("row") + pl.col("row_offset"), pl.col("col") + pl.col("col_offset")
    return cells.select(*place, pl.col("is_core").fill_null(False)).collect()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "depth", "zoning"),
    [
        ("square", 1, "squares"),
        ("square", 3, "circles"),
        ("oblong", "100m", "circles"),
        ("degrees", "100m", "circles"),
        ("degrees", "70m", "squares"),
    ],
)
def test_with_a_border_the_cores_are_those_of_the_whole_map(place, depth, zoning):
    _, left, top, width, height = PLACES[place]
    path = geotiff("map.tif", land(len(place)), *PLACES[place])
    sites = [
        f"{left + col * width},{top + row * height}" for row, col in ((3, 4), (20, 22), (25, 27))
    ]
    write("sites.csv", "\n".join(["lon,lat" if place == "degrees" else "x,y", *sites]))
    zones = {"zone_size": 7} if zoning == "squares" else {"zones": "sites.csv", "radius": [90, 250]}
    common = {"edge_depth": depth, "classes": {1: "wood", 2: "wood", 3: "field", 4: "pond"}}
    whole = gridlake.regions(path, job="whole", **common).table("core_cells").collect()
    is_core = np.zeros((40, 44), bool)
    is_core[whole["row"], whole["col"]] = True

    common |= {**zones, "metrics": True}
    bordered = gridlake.regions(path, job="twin", border=True, band_rows=3, **common)
    row, col, found = cores_on_the_map(bordered)
    assert (found.to_numpy() == is_core[row, col]).all()
    clipped = gridlake.regions(path, job="clipped", **common)
    assert 0 < cores_on_the_map(clipped)["is_core"].sum() < found.sum()

    def metrics(result):
        rows = result.table("class_metrics").drop("run_id", "job").collect()
        return rows.sort("zone", "value")

    by_sql = gridlake.regions(path, job="sql", border=True, engine="sql", **common)
    assert_frame_equal(metrics(by_sql), metrics(bordered))
    others = "zone", "value", "ca", "np", "te", "area_mn"
    assert_frame_equal(metrics(clipped).select(others), metrics(bordered).select(others))


def test_a_value_in_the_border_needs_a_class():
    write("sites.csv", "x,y\n500435,3699895\n")  # two cells west of the pond
    options = {"zones": "sites.csv", "radius": 30, "classes": {1: "forest", 2: "field"}}
    gridlake.regions(halves(), **options)
    with pytest.raises(gridlake.InputError, match=r"row 3, col 16.* is not in --classes"):
        gridlake.regions(halves(), border=True, **options)
