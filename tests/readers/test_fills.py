"""Cells that have no data though the raster does not say so."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.vrt import WarpedVRT
from reading import read
from support import cli, manifest_of, records, write
from test_gdal import MASK, mosaic
from test_rasters import geotiff

import gridlake
from gridlake import InputError
from gridlake.engine import job_setup, pipelines
from gridlake.flows.prefect.parameters import parameters_of, signature_of
from gridlake.readers import rim
from gridlake.spec.options import ApplyOptions

PLACE = {"crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 3_700_000)}
TILE = [["1", "1", "2"], ["0", "1", "2"]]


def raster(rows, kind="u1", scale=1, offset=0):
    cells = np.array(rows, kind)
    shape = {"height": len(cells), "width": len(cells[0]), "count": 1, "dtype": cells.dtype}
    with rasterio.open("map.tif", "w", **shape, **PLACE) as file:
        file.write(cells, 1)
        file.scales, file.offsets = [scale], [offset]
    return Path("map.tif")


def classes(source, **options):
    table = gridlake.regions(source, metrics=True, **options).table("class_metrics")
    return set(table.collect()["value"])


def with_a_gap(tile):
    return mosaic(tile).replace('rasterXSize="3"', 'rasterXSize="4"')


def test_a_gap_is_no_data_and_a_class_0_stays():
    geotiff("a.tif", MASK)
    assert read(write("map.vrt", with_a_gap("a.tif")))[0] == [[*row, None] for row in TILE]


@pytest.mark.parametrize("declared", ["", "<NoDataValue>255</NoDataValue>"])
def test_a_gap_in_a_nested_mosaic(declared):
    write("tiles/inner.vrt", with_a_gap("a.tif"))
    geotiff("tiles/a.tif", MASK)
    outer = with_a_gap("tiles/inner.vrt").replace('xSize="3"', 'xSize="4"')
    outer = outer.replace("<SimpleSource>", f"{declared}<SimpleSource>")
    assert read(write("map.vrt", outer))[0] == [[*row, None] for row in TILE]


def test_what_a_tile_leaves_out_is_a_gap():
    geotiff("a.tif", MASK)
    source = mosaic("a.tif").replace("</SimpleSource>", "<NODATA>2</NODATA></SimpleSource>")
    rows = read(write("map.vrt", source.replace("Simple", "Complex")))[0]
    assert rows == [[*row[:2], None] for row in TILE]


def test_a_gap_in_a_warped_raster():
    with (
        rasterio.open(raster(MASK).absolute()) as tile,
        WarpedVRT(tile, **PLACE, width=4, height=2) as warped,
    ):
        rasterio.shutil.copy(warped, "warped.vrt", driver="VRT")
    assert read(Path("warped.vrt"))[0] == [[*row, None] for row in TILE]


@pytest.mark.sweep
@pytest.mark.parametrize("fill", [99, 127, 250, 254, 255, 999])
def test_a_usual_fill_in_a_corner(fill):
    source = raster([[1, 2, 2], [1, 2, fill]], "i2")
    with pytest.raises(InputError, match=f"row 1, col 2: .* holds a corner.* --nodata {fill}"):
        classes(source)
    assert classes(source, nodata=fill) == {"1", "2"}
    assert classes(raster([[1, fill, 2], [1, 2, 2]], "i2")) == {"1", "2", str(fill)}
    assert len(classes(raster([[1, 1000, 2], [1, 2, fill]], "i2"))) == 4


def test_the_last_of_99_numbered_values_is_no_fill():
    assert len(classes(raster(np.arange(1, 100).reshape(9, 11)))) == 99


def test_the_corners_are_the_maps_and_not_a_sites():
    source = raster([[250] * 9, [250, *[1, 2] * 4], [1] * 9])
    site = write("sites.csv", "x,y\n500135,3699955\n")
    with pytest.raises(InputError, match="'250' is a usual fill that holds a corner"):
        classes(source, zones=site, radius=35)


@pytest.mark.slow
def test_0_around_a_map():
    cells = np.pad(np.tile([1, 2, 1], (3, 1)), 1)
    with pytest.raises(InputError, match=r"'0' holds 4 corners .* --nodata 0"):
        classes(raster(cells))
    assert classes(raster(cells.clip(0, 1))) == {"0", "1"}
    cells[2, 2] = 0
    assert classes(raster(cells)) == {"0", "1", "2"}
    assert classes(raster([[0, 1], [1, 2]])) == {"0", "1", "2"}


def test_inner_patches_against_a_flood_from_the_rim():
    answers = set()
    for seed in range(200):
        cells = np.random.default_rng(seed).choice(3, (7, 8), p=[0.45, 0.53, 0.02])
        framed = np.pad(cells, 1, constant_values=2)
        reached = framed == 2
        for _ in range(cells.size):
            around = np.lib.stride_tricks.sliding_window_view(reached, (3, 3)).any((2, 3))
            reached[1:-1, 1:-1] |= around & (cells == 0)
        np.save("cells.npy", cells)
        grid = read(Path("cells.npy"), nodata=2)[1]
        answers.add(expected := bool((~reached & (framed == 0)).any()))
        assert rim.has_inner_patch(grid, grid.values.index("0")) == expected, seed
    assert answers == {True, False}


@pytest.mark.slow
def test_a_surface_needs_classes():
    heights = np.arange(300, 451)[None]
    assert len(classes(raster(heights[:, 1:], "i2"))) == 150
    assert len(classes(raster(heights * 3, "i2"))) == 151
    source = raster(heights, "i2")
    with pytest.raises(InputError, match=r"151 values .* from 300 to 450.* --classes"):
        classes(source)
    ranges = write("classes.csv", "from,to,class\n0,399,low\n400,999,high\n")
    assert classes(source, classes=ranges) == {"low", "high"}
    assert len(classes(source, all_classes=True)) == 151


def counting():
    return write("count/summary.sql", "select count(value) as cells from cells").parent


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kind", "fill"),
    [("i2", -32768), ("i2", 32767), ("u1", 255), ("f4", -9999), ("f4", np.finfo("f4").min)],
)
def test_apply_refuses_an_undeclared_fill(kind, fill):
    source = raster([[0, 7, fill]], kind)
    with pytest.raises(InputError, match=r"row 0, col 2: .* --nodata .* --all-classes"):
        gridlake.apply(counting(), source)
    assert gridlake.apply("count", source, nodata=str(fill)).summary["cells"] == 2
    assert records("apply", "count", source, "--all-classes")[0]["cells"] == 3


def test_apply_takes_other_values_as_they_are():
    for rows, kind in (([[0, 255]], "u1"), ([[-1, 0.5, 255]], "f4")):
        assert gridlake.apply(counting(), raster(rows, kind)).summary["cells"] == len(rows[0])
    assert gridlake.apply("count", write("a.csv", "5,-9999\n7,8\n")).summary["cells"] == 4


def test_a_job_and_a_flow_take_all_classes():
    source = raster([[0, 7, -9999]], "i2")
    job = f'[jobs.count]\npipeline = "{counting()}"\ninputs = ["{source}"]\nall_classes = true\n'
    assert records("run", write("gridlake.toml", job))[0]["cells"] == 3
    job = job_setup.job_of(pipelines.find("count"), None, [str(source)], {"all_classes": True})
    arguments = signature_of(ApplyOptions, True).bind(**parameters_of(job, Path("lake")))
    assert arguments.kwargs["all_classes"] is True


def test_a_run_from_before_all_classes_is_unchanged():
    earlier = manifest_of(gridlake.apply(counting(), raster([[1, 2]])))["parameters"]
    del earlier["all_classes"]
    job = job_setup.job_of(pipelines.find("count"), None, [], {"all_classes": False})
    assert job.changes_since(earlier) == {}


def test_a_folder_keeps_its_own_option_all_classes():
    write("own/parameters.sql", "create table parameters (all_classes varchar default 'some')")
    write("own/summary.sql", "select all_classes as chosen from parameters")
    source = raster([[1, 2]])
    assert gridlake.apply("own", source).summary["chosen"] == "some"
    assert records("apply", "own", source, "--set", "all_classes=few")[0]["chosen"] == "few"
    assert "rename its option" in cli("apply", "own", source, "--all-classes", code=2).stderr
    with pytest.raises(InputError, match="rename the pipeline's own option"):
        gridlake.apply("own", raster([[1, 2, -9999]], "i2"))


@pytest.mark.parametrize("nodata", ["-3000", "-0.3"])
def test_nodata_may_be_stored_or_scaled(nodata):
    rows, grid, _ = read(raster([[-3000, 5000]], "i2", scale=0.0001), nodata=nodata)
    assert (rows, grid.unused_nodata) == ([[None, "0.5"]], [])


def test_nodata_that_is_both_means_the_scaled_value():
    rows, _, notes = read(raster([[0, 10]], "i2", offset=-10), nodata=0)
    assert rows == [["-10", None]]
    assert "give --nodata -10" in notes[0]
