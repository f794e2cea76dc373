"""A query as a GeoTIFF, a result as a figure, and the recipes of the manual."""

import re
import resource
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import rasterio
from maps import NO_DATA, blocks, esri, geotiff
from support import ROOT, cli, contents, query, write

import gridlake

UTM = (32617, 500_000, 3_700_000, 30, -30)
RECIPES = (ROOT / "docs/queries.md").read_text().partition("## Recipes for maps")[2]


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("value", ["value::integer", "value::double / 4"])
@pytest.mark.parametrize("place", [UTM, (4326, 179, -40, 0.5, 0.25)], ids=["UTM", "south up"])
def test_a_query_lies_cell_on_cell_over_its_map(place, value):
    gridlake.regions(geotiff("map.tif", blocks(12, 9), *place))
    cli("sql", f"select run_id, row, col, {value} from regions.cells where col > 0", "-o", "a.tif")
    with rasterio.open("map.tif") as source, rasterio.open("a.tif") as written:
        assert (written.crs, written.transform) == (source.crs, source.transform)
        expected = source.read(1, masked=True) / (4 if "/" in value else 1)
        expected[:, 0] = np.ma.masked
        assert written.read(1, masked=True).tolist() == expected.tolist()


@pytest.fixture(scope="module")
def lake_of_two_jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_jobs")
    for job in "ab":
        gridlake.regions(write(folder / "grid.txt", "AB\n"), job=job, lake=folder / "lake")
    return folder / "lake"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("select run_id, row, col, value from regions.cells", "the column value is text"),
        ("select run_id, row, col, region from regions.labels", "rows of 2 runs"),
        (
            "select run_id, row, 0 as col, 1 from regions.labels where job = 'a'",
            "row 0, col 0 comes twice",
        ),
        (
            "select run_id, 7 as row, col, 1 from regions.labels where job = 'a'",
            "row 7, col 0 is no cell",
        ),
        ("select row, col, region from regions.labels", "needs run_id, row, col and one more"),
        ("select run_id, row, col, region from regions.labels where false", "no rows"),
    ],
)
def test_a_result_that_is_no_map_is_refused_and_leaves_no_file(text, cause, lake_of_two_jobs):
    assert cause in cli("sql", text, "-o", "a.tif", "--lake", lake_of_two_jobs, code=1).stderr
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ("plot", "2", "-o", "a.tif"),
        ("sql", "select run_id, row, col, region from regions.labels", "-o", "a.tif"),
        ("polygons", "2", "-o", "a.geojson"),
        ("polygons", "2", "-o", "a.gpkg"),
    ],
    ids=lambda command: f"{command[0]} {command[-1]}",
)
def test_a_full_disk_leaves_the_earlier_file(command):
    gridlake.regions(geotiff("map.tif", blocks(60, 60), *UTM))
    cli(*command)
    before, size = contents("."), Path(command[-1]).stat().st_size
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (size - 1, size - 40, size * 3 // 4):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            refused = cli(*command, code=1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert "cannot write" in refused.stderr
        assert contents(".") == before


def test_a_system_that_geotiff_cannot_hold_goes_beside_it_and_leaves_with_it():
    for crs, name in (("+proj=healpix +ellps=WGS84", "healpix"), ("EPSG:32617", "UTM zone 17N")):
        run = gridlake.regions(np.ones((2, 2)), transform=(30, 0, 5e5, 0, -30, 4e6), crs=crs)
        cli("plot", run.run_id, "-o", "a.tif")
        with rasterio.open("a.tif") as written:
            assert name in written.crs.to_wkt()
        assert Path("a.tif.aux.xml").exists() == ("healpix" in crs)
    assert {path.name for path in Path().iterdir()} == {"a.tif", "lake"}


def test_a_result_gives_a_figure_and_a_geodataframe():
    result = gridlake.regions(geotiff("map.tif", [[1, 1, 2]], *UTM), metrics=True)
    picture = result.plot().axes[0].images[0].get_array()
    first, second, third = (
        picture[len(picture) // 2, picture.shape[1] * at // 6] for at in (1, 3, 5)
    )
    assert first.tolist() == second.tolist() != third.tolist()
    patches = result.polygons()
    assert patches.crs.to_epsg() == 32617
    assert (patches.area / 1e4).tolist() == pytest.approx(patches["area_ha"].tolist())
    with pytest.raises(gridlake.UsageError, match="has no regions"):
        gridlake.peel(write("rolls.txt", "@")).polygons()


def recipe(title):
    return RECIPES.partition(f"### {title}")[2].partition("```sql\n")[2].partition(";\n```")[0]


def digits(name, *rows):
    return write(name, esri([row.replace(".", str(NO_DATA)) for row in rows]))


def test_the_recipe_that_merges_small_patches():
    gridlake.regions(digits("map.asc", "111222.4", "133222..", "1112.2.."))
    merged = query(
        f"select string_agg(value, '' order by col) from ({recipe('Merge')}) "
        "group by row order by row"
    )
    assert merged == [("1112224",), ("111222",), ("11122",)]


@pytest.mark.slow
def test_no_recipe_mixes_two_jobs_of_the_same_files():
    def run_all(job, **options):
        gridlake.batch("regions", "*.asc", job=job or "regions", **options)
        gridlake.batch("peel", "*.asc", job=job or "peel", occupied=1, threshold=4)
        gridlake.bingo("game.txt", job=job or "bingo")
        return [Counter(map(repr, query(text))) for text in texts]

    texts = re.findall(r"```sql\n(.*?);\n```", (ROOT / "docs/queries.md").read_text(), re.S)
    for year in (2011, 2021):
        write(f"{year}.asc", esri(blocks(12, 12, year).tolist()))
    write("game.txt", "1,2\n\n1 2\n3 4\n")
    for text, alone, beside in zip(texts, run_all(None), run_all("b", connectivity=8), strict=True):
        assert alone, text
        assert {row: beside[row] for row in alone} == alone, text


def test_the_recipe_that_links_patches():
    gridlake.regions(digits("map.asc", "1..1...1", "........", ".1.2...."))
    links = query(f"select region, linked, round(metres) from ({recipe('Link')}) order by all")
    assert links == [(1, 2, 90), (1, 4, 67), (2, 4, 85)]


def test_the_recipe_for_the_distance_to_the_edge():
    source = write("cover.asc", esri([[41] * 5] * 4 + [[41] * 4 + [11]]))
    flags = RECIPES.partition("gridlake peel cover.asc")[2].partition("\n")[0].split()
    cli("peel", source, *flags)
    cli("sql", recipe("Each cell"), "-o", "depth.tif")
    with rasterio.open("depth.tif") as written:
        assert written.read(1, masked=True)[[2, 4]].tolist() == [
            [30, 60, 90, 60, 30],
            [30] * 4 + [None],
        ]


@pytest.mark.parametrize("command", ["plot", "sql"])
def test_a_replaced_raster_shows_no_old_overviews_or_mask(command):
    run = gridlake.regions(geotiff("map.tif", np.ones((8, 8)), *UTM))
    geotiff("a.tif", np.zeros((8, 8)), *UTM)
    beside = rasterio.Env(TIFF_USE_OVR=True, GDAL_TIFF_INTERNAL_MASK=False)
    with beside, rasterio.open("a.tif", "r+") as old:
        old.write_mask(np.zeros((8, 8), bool))
        old.build_overviews([2])
    assert Path("a.tif.ovr").exists()
    what = run.run_id if command == "plot" else "select run_id, row, col, 1 from regions.cells"
    cli(command, what, "-o", "a.tif")
    with rasterio.open("a.tif") as new:
        assert new.read(1, out_shape=(4, 4), masked=True).tolist() == [[1] * 4] * 4
    assert list(Path().glob("a.*")) == [Path("a.tif")]


@pytest.mark.parametrize(
    ("stale", "kept"),
    [
        ("a.tif.OVR a.tif.vat.dbf a.tfw a.wld a.prj a.aux", "a.qml ab.tfw a.b.tif.ovr"),
        ("a.tif.ovr a.tfw", "a.shp a.dbf a.prj a.png a.wld a.png.ovr"),
        ("a.tif.ovr", "a.tiff a.tiff.ovr a.tfw"),
    ],
)
def test_a_side_file_that_may_be_another_map_s_is_kept(stale, kept):
    run = gridlake.regions(geotiff("map.tif", [[1]], *UTM))
    for name in ["a.tif", *stale.split(), *kept.split()]:
        write(f"out/{name}", "old")
    cli("plot", run.run_id, "-o", "out/a.tif")
    assert {path.name for path in Path("out").iterdir()} == {"a.tif", *kept.split()}
