import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import rasterio
from maps import geotiff
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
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


@pytest.mark.sweep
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


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("place", "shape", "bar"),
    [
        ((32617, 500_000, 3_700_000, 30, -60), 1, "200 m"),
        ((4326, 20, 60.01, 0.001, -0.001), 1, "500 m"),  # a degree of longitude is half as long
        ((32617, 500_000, 3_700_000, 30, 30), 0.5, "200 m"),
    ],
)
def test_a_map_has_its_coordinates_its_proportions_and_a_scale_bar(place, shape, bar):
    grid = np.ones((20, 40))
    grid[0, -1] = 2
    figure = gridlake.regions(geotiff("map.tif", grid, *place)).plot()
    [axes], (_, left, top, width, height) = figure.axes, place
    assert axes.get_xlim() == pytest.approx((left, left + 40 * width))
    assert axes.get_ylim() == pytest.approx(sorted((top, top + 20 * height)))
    assert axes.artists[0].txt_label.get_text() == bar
    figure.savefig("map.png")
    assert axes.bbox.height / axes.bbox.width == pytest.approx(shape, 0.01)
    assert colour_at(axes, left + 39.5 * width, top + height / 2) == to_hex("tab:orange")
    assert colour_at(axes, left + 30.5 * width, top + 10.5 * height) == to_hex("tab:blue")


def colour_at(axes, x, y):
    axes.figure.savefig("at.png")
    across, up = axes.transData.transform((x, y))
    return to_hex(matplotlib.image.imread("at.png")[-int(up) - 1, int(across)])


def test_the_title_has_the_name_of_the_input_and_not_its_folder():
    Path("maps").mkdir()
    figure = gridlake.regions(write("maps/grid.txt", "AB\n")).plot()
    assert figure.get_suptitle() == "grid.txt\n2 regions, 4-connected"


def test_the_close_up_comes_only_on_request():
    result = gridlake.regions(write("grid.txt", random_grid(500, 20, "AB")))
    assert len(result.plot().axes) == 1
    assert result.plot(close_up=True).axes[1].get_ylim() == (289.5, 209.5)


def test_a_result_draws_on_given_axes_by_a_metric():
    result = gridlake.regions(geotiff("map.tif", [[1, 2, 2, 2]] * 2, 32617, 5e5, 4e6, 100))
    figure = Figure()
    untouched, axes = figure.subplots(1, 2)
    assert result.plot(ax=axes, by="area_ha") is figure
    assert not untouched.images
    assert figure.axes[-1].get_ylim() == pytest.approx((2, 6))
    colours = [colour_at(axes, 5e5 + x, 4e6 - 50) for x in (50, 250)]
    assert colours == ["#440154", "#fde724"]  # the two ends of viridis
    assert "area_ha" in cli("plot", result.run_id, "-o", "a.png", "--by", "area_h", code=2).stderr


def test_sites_are_drawn_on_their_map_for_as_long_as_it_is_there():
    grid = np.repeat([[1] * 20 + [2] * 20], 20, axis=0)
    write("sites.csv", "site,x,y\npond,500305,3999695\nwood,500605,3999695\n")
    path = geotiff("map.tif", grid, 32617, 5e5, 4e6, 30)
    result = gridlake.regions(path, zones="sites.csv", radius=100)
    axes = result.plot().axes[0]
    assert {text.get_text(): pytest.approx(text.xy, abs=15) for text in axes.texts} == {
        "pond": (500305, 3999695),
        "wood": (500605, 3999695),
    }
    assert axes.get_xlim() == (500_000, 501_200)
    assert colour_at(axes, 500_650, 3_999_650) == to_hex("tab:orange")
    assert colour_at(axes, 501_100, 3_999_650) == "#ffc592"  # the same, but pale
    geotiff("map.tif", grid.T, 32617, 5e5, 4e6, 30)
    assert result.plot().axes[0].get_xlim() == (500_210, 500_690)


def test_windows_have_a_panel_for_each_radius_and_class():
    path = geotiff("map.tif", [[1, 2, 2, 2]] * 2, 32617, 5e5, 4e6, 100)
    result = gridlake.windows(path, radius=[100, 300], value=[1, 2])
    shares = [axes.images[0].get_array()[0, 0] for axes in result.plot().axes[:4]]
    assert shares == pytest.approx([200 / 3, 200 / 7, 100 / 3, 500 / 7])
    [axes, _] = result.plot(by="cells_300").axes
    assert axes.images[0].get_array()[0].tolist() == [7, 8, 8, 7]


def test_a_notebook_shows_the_classes_of_a_run_with_metrics():
    shown = gridlake.regions(
        write("map.csv", "<b>,x\nx,x\n"), metrics=True, header=False
    )._repr_html_()
    assert "<tr><th>class</th><th>area ha</th>" in shown
    assert "<tr><td>&lt;b&gt;</td><td>0.0001</td><td>25.0000</td>" in shown


def test_no_output_replaces_a_file_that_a_run_has_read():
    cover = Path(geotiff("cover.tif", [[1, 2], [2, 2]], 32617, 5e5, 4e6, 30))
    zones = geotiff("zones.tif", [[1, 1], [2, 2]], 32617, 5e5, 4e6, 30)
    classes = write("classes.csv", "value,class\n1,a\n2,b\n")
    run = gridlake.regions(cover, zones=zones, classes=classes).run_id
    Path("link.tif").symlink_to(cover)
    before = [Path(name).read_bytes() for name in (cover, zones, classes)]
    for command in (
        *(["plot", run, "-o", name] for name in (cover, zones, "link.tif")),
        ["sql", "from regions.summary", "-o", classes],
    ):
        assert "was read by the run" in cli(*command, code=2).stderr
    assert [Path(name).read_bytes() for name in (cover, zones, classes)] == before
    for _ in range(2):
        cli("plot", run, "-o", "labels.tif")
