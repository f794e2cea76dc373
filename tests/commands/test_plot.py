import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import rasterio
from support import WORKED_EXAMPLE, cli, random_grid, rows_of, write

import gridlake
from gridlake import plots
from gridlake.lake.history import History
from gridlake.lake.store import Lake

HEADER = "ncols 4\nnrows 3\nxllcorner 100\nyllcorner 200\ncellsize 10\nnodata_value 9\n"
MAP = HEADER + "1 1 1 9\n1 1 0 1\n1 1 1 0\n"


def plot(result, name):
    lake = Lake.open(None)
    plots.plot(lake, History(lake).find(result.run_id), Path(name))


def share_of(colour, name):
    pixels = matplotlib.image.imread(name)[..., :3]
    return np.isclose(pixels, matplotlib.colors.to_rgb(colour), atol=0.01).all(axis=2).mean()


def test_survivors_stand_apart():
    result = gridlake.peel(write("$a_{b$.txt", WORKED_EXAMPLE))
    cli("plot", result.run_id[:18], "-o", "some.png")
    plot(gridlake.peel(write("none.txt", "@@\n")), "none.png")
    assert share_of("#1b3a5c", "some.png") > 0.1 > 0.01 > share_of("#1b3a5c", "none.png")


def test_the_winning_line_is_shown():
    for draws, wins in (("1,2", True), ("1", False)):
        plot(
            gridlake.bingo(write("game.txt", f"{draws}\n\n1 2 -\n3 FREE 4\n"), win="rows"), "a.png"
        )
        assert (share_of("#ffd966", "a.png") > 0.02) == wins


@pytest.mark.parametrize("content", [MAP, "9\n", random_grid(3, 2500, "ABC9")], ids=range(3))
def test_regions_have_a_title_and_a_legend(content):
    result = gridlake.regions(write("grid.txt", content), nodata=9)
    plot(result, "map.svg")
    drawn = Path("map.svg").read_text()
    for text in (
        f"{result.summary.regions:,} regions",
        "no data",
        *(v for v, *_ in rows_of(result, "classes")),
    ):
        assert f"<!-- {text}" in drawn


def test_the_colours_are_those_of_the_palette_or_of_the_classes():
    profile = {
        "driver": "GTiff",
        "height": 2,
        "width": 2,
        "count": 1,
        "dtype": "uint8",
        "nodata": 0,
    }
    with rasterio.open(
        "map.tif", "w", transform=rasterio.Affine.scale(30, -30), **profile
    ) as raster:
        raster.write(np.array([[[42, 42], [90, 0]]], "u1"))
        raster.write_colormap(1, {42: (28, 95, 44), 90: (184, 217, 235)})
    plot(gridlake.regions("map.tif"), "own.png")
    table = write("classes.csv", "value,class,colour\n42,forest,\n90,wetland,purple\n")
    named = gridlake.regions("map.tif", classes=table)
    for name in ("named.png", "named.svg"):
        plot(named, name)
    for name, wetland in (("own.png", "#b8d9eb"), ("named.png", "purple")):
        assert all(share_of(colour, name) > 0.1 for colour in ("#1c5f2c", wetland, "#eceef2"))
    assert "<!-- wetland" in Path("named.svg").read_text()


def test_rasters_lie_over_their_input():
    write("map.prj", rasterio.CRS.from_epsg(32617).to_wkt())
    for result, nodata, expected in (
        (gridlake.regions(write("map.asc", MAP)), 0, [[1, 1, 1, 0], [1, 1, 2, 3], [1, 1, 1, 4]]),
        (
            gridlake.peel("map.asc", occupied=1, threshold=3),
            -1,
            [[0, 0, 2, -1], [0, 0, -1, 1], [0, 0, 2, -1]],
        ),
    ):
        plot(result, "out.tif")
        with rasterio.open("out.tif") as raster:
            assert raster.read(1).tolist() == expected
            assert (raster.nodata, raster.crs.to_epsg()) == (nodata, 32617)
            assert tuple(raster.bounds) == (100, 200, 140, 230)


def test_what_cannot_be_plotted(monkeypatch):
    result = gridlake.bingo(write("game.txt", "1\n\n1\n"))
    assert "has no raster" in cli("plot", result.run_id, "-o", "a.tif", code=2).stderr
    assert "0 run ids start with 'x'" in cli("plot", "x", "-o", "a.png", code=1).stderr
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(gridlake.GridlakeError, match=r'pip install "\.\[plot\]"'):
        plot(result, "a.png")
