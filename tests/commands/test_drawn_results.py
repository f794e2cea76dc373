"""`gridlake sql -o FILE.png`."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from maps import geotiff
from matplotlib.colors import to_hex
from support import ROOT, cli, write

import gridlake
from gridlake.base.text import literal
from gridlake.plots import pictures
from gridlake.plots.colours import NO_DATA

EXAMPLES = ROOT / "examples/pipelines"
DARKEST, LIGHTEST = "#440154", "#fde725"  # the two ends of viridis


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        cover = geotiff("cover.tif", [[1, 1, 2, 3], [1, 1, 2, 2]], 32617, 5e5, 4e6, 100)
        classes = write("classes.csv", "value,class,colour\n1,wood,green\n2,lake,blue\n3,town,\n")
        gridlake.regions(folder / cover, classes=classes)
        gridlake.windows(cover, radius=100, step=2)
        gridlake.bingo(write("game.txt", "1\n\n1 2\n3 4\n"))
        gridlake.apply(EXAMPLES / "distance", cover, classes=classes, target="lake")
        gridlake.apply(EXAMPLES / "route", EXAMPLES / "route/maze.txt")
        gridlake.apply(EXAMPLES / "housie", EXAMPLES / "housie/game.txt")
    return folder / "lake"


@pytest.fixture(autouse=True)
def in_the_lake(lake, monkeypatch):
    monkeypatch.setenv("GRIDLAKE_LAKE", str(lake))


@pytest.fixture
def draw(monkeypatch):
    """Gives a query's figure, without the time that it takes to save it."""

    def figure_of(query):
        figures = []
        monkeypatch.setattr(pictures, "save", lambda figure, _: figures.append(figure))
        cli("sql", query, "-o", "a.png")
        return figures[0]

    return figure_of


def row_of(*values):
    """A query for one row of cells, whose values are given as SQL."""
    cells = ", ".join(f"(0, {col}, {value})" for col, value in enumerate(values))
    return f"from (values {cells}) as cells (row, col, v)"


def pixels(figure):
    return np.asarray(figure.axes[0].images[0].get_array())


def colours(figure):
    return [[to_hex(pixel) for pixel in row] for row in pixels(figure)]


def legend(figure):
    [box] = figure.legends
    entries = zip(box.get_texts(), box.get_patches(), strict=True)
    return [(text.get_text(), to_hex(patch.get_facecolor())) for text, patch in entries]


def labels(figure):
    return [label for label, _ in legend(figure)]


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")])
def test_the_suffix_chooses_the_format(name, start):
    cli("sql", "from route.drawing", "-o", name)
    assert Path(name).read_bytes().startswith(start)


def test_a_table_is_drawn_on_its_map_in_the_colours_of_its_run(draw):
    figure = draw("from regions.cells where col > 0")
    [axes] = figure.axes
    assert (axes.get_xlim(), axes.get_ylim()) == ((5e5, 500_400), (3_999_800, 4e6))
    assert axes.artists[0].txt_label.get_text() == "100 m"
    assert figure.get_suptitle() == "cover.tif\nvalue, in 6 cells"
    key = dict(legend(figure))
    assert (key["wood"], key["lake"]) == ("#008000", "#0000ff")
    assert colours(figure)[0] == [key[name] for name in ("no data", "wood", "lake", "town")]


def test_a_users_pipeline_has_the_colours_of_its_classes(draw):
    assert ("wood", "#008000") in legend(draw("from distance.cells"))


def test_a_users_pipeline_has_the_colours_of_its_raster(draw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRIDLAKE_LAKE", str(tmp_path / "lake"))
    profile = {"width": 2, "height": 1, "count": 1, "dtype": "uint8", "crs": "EPSG:32617"}
    place = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
    with rasterio.open("coloured.tif", "w", transform=place, **profile) as raster:
        raster.write(np.array([[42, 90]], np.uint8), 1)
        raster.write_colormap(1, {42: (0, 128, 0), 90: (0, 0, 255)})
    write("own/summary.sql", "select count(*) as n from cells")
    gridlake.apply("own", "coloured.tif")
    assert legend(draw("from own.cells")) == [("42", "#008000"), ("90", "#0000ff")]


def test_without_run_id_the_picture_is_just_around_the_cells(draw):
    figure = draw("select row - 5 as row, col + 100 as col, value from regions.cells")
    [axes] = figure.axes
    assert (axes.get_xlim(), axes.get_ylim()) == ((99.5, 103.5), (-3.5, -5.5))
    assert labels(figure) == ["lake", "town", "wood"]


def test_a_board_and_a_run_with_a_step_have_no_gaps(draw):
    for query, shape in (
        ("select run_id, row, col, value from bingo.cells", (2, 2)),
        ("select run_id, row, col, shdi from windows.landscape_metrics", (1, 2)),
        ("from windows.cells", (2, 4)),
    ):
        figure = draw(query)
        assert pixels(figure).shape[:2] == shape
        assert NO_DATA not in np.ravel(colours(figure))


@pytest.mark.parametrize(
    ("least", "most"),
    [
        ("-3", "0"),
        ("0.25::decimal(4, 2)", "0.75"),
        ("1", "10::hugeint ** 30"),
        ("date '2020-01-01'", "date '2021-01-01'"),
        ("timestamptz '2020-01-01 10:00'", "timestamptz '2020-01-01 11:00'"),
    ],
)
def test_numbers_and_dates_have_a_scale(draw, least, most):
    figure = draw(row_of(least, "null", most))
    assert colours(figure) == [[DARKEST, NO_DATA, LIGHTEST]]
    assert figure.axes[1].get_ylabel() == "v"


def test_infinities_are_off_the_scale_and_nan_is_no_data(draw):
    figure = draw(row_of(*(f"'{text}'::double" for text in ("-inf", "inf", "nan", 1, 2))))
    assert labels(figure) == ["-inf", "inf", "no data"]
    assert colours(figure) == [[*(colour for _, colour in legend(figure)), DARKEST, LIGHTEST]]
    assert figure.axes[1].get_ylim() == (1, 2)


def test_a_logarithmic_scale_has_plain_numbers():
    cli("sql", row_of(1, 100_000), "-o", "a.svg")
    assert "<!-- 10,000 -->" in Path("a.svg").read_text()


@pytest.mark.parametrize(("middle", "scale"), [(10, "log"), (5000, "linear")])
def test_the_scale_is_logarithmic_only_if_most_numbers_are_small(draw, middle, scale):
    assert draw(row_of(1, middle, 10_000)).axes[1].get_yscale() == scale


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["true", "false", "null"], ["false", "true", "no data"]),
        (["'b'::enum('a', 'b')"], ["b"]),
        (["'10'", "'x'", "'9'"], ["9", "10", "x"]),
        (["[1, 2]"], ["[1, 2]"]),
        (["7", "7"], ["7"]),
        (["0.3", "0.1::double + 0.2"], ["0.3", "0.30000000000000004"]),
        (["'inf'::double", "'nan'"], ["inf", "no data"]),
        (["null::integer"], ["no data"]),
    ],
)
def test_what_has_no_range_has_a_legend(draw, values, expected):
    assert labels(draw(row_of(*values))) == expected


def test_labels_stay_text():
    alike = [f"{'a' * 30}{middle}{'z' * 30}" for middle in "12"]
    texts = ["$a_{b$", "_first", "\x1b[0m\nx", "", "no data", *alike]
    query = f'select row, col, v as "$x^$" {row_of(*map(literal, texts))}'
    cli("sql", query, "-o", "a.svg")
    drawn = Path("a.svg").read_text()
    for label in ("$a_{b$", "_first", r"\x1b[0m\nx", "''", "'no data'", "$x^$"):
        assert f"<!-- {label} -->" in drawn
    assert drawn.count(f"<!-- {'a' * 16}…{'z' * 15} -->") == 2


def test_the_legend_lists_the_largest_of_many_classes_and_fits(draw):
    figure = draw("select 0 as row, col, least(col, 99)::varchar as v from range(110) as t (col)")
    [box] = figure.legends
    assert box.get_title().get_text() == "v\n(largest 26 of 100)"
    assert dict(legend(figure))["99"] == colours(figure)[0][-1]
    assert box.get_window_extent().height < figure.bbox.height


def test_a_large_result_is_sampled_as_a_run_is(draw):
    cells = "from range(40) as rows (row), range(3000) as cols (col)"
    figure = draw(f"select row, col, row % 3 + col % 3 {cells}")
    assert pixels(figure).shape[:2] == (14, 1000)
    assert set(np.ravel(colours(figure))) == {DARKEST}


@pytest.mark.parametrize(
    "query",
    [
        "select row, col, col = 1000 from range(40) as rows (row), range(3000) as cols (col)",
        "select range as row, 1000 as col, true from range(40) "
        "union all values (0, 0, null), (0, 2999, null)",
    ],
    ids=["among other cells", "alone"],
)
def test_a_line_between_the_sampled_cells_stays_visible(draw, query):
    figure = draw(query)
    is_line = np.array(colours(figure)) == dict(legend(figure))["true"]
    assert is_line[:, 333:335].all()
    assert is_line.sum() == 2 * len(is_line)


def test_cells_that_lie_far_apart_take_no_more_pixels(draw):
    figure = draw("from (values (0, 0, 1), (1e12, 1e9, 2)) as cells (row, col, v)")
    assert max(pixels(figure).shape) <= 1100


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("from regions.summary", "a picture needs row, col and one more column"),
        ("from route.walked", "add `1 as value`"),
        ("from regions.cells where false", "has no rows"),
        ("select row, col, value from regions.cells where false", "has no rows"),
        ("from regions.cells union all from route.drawing", "rows of 2 runs"),
        ("select null as run_id, row, col, value from regions.cells", "no run_id"),
        (
            "select 0 as row, col - 70 as col, value from regions.cells",
            "row 0, col -70 comes twice",
        ),
        ("select null as row, 0 as col, 1", "a null row or col"),
        ("select 0.5 as row, 0 as col, 1", "row 0.5, col 0 is no cell"),
        ("select 'nan'::double as row, 0 as col, 1", "row nan, col 0 is no cell"),
        ("select run_id, -1 as row, 0 as col, 1 from regions.summary", "leave out run_id"),
        (row_of("-1e308", "1e308"), "too far out for a colour scale"),
        (row_of("date '2020-01-01'", "date '20200-01-01'"), "too far out for a colour scale"),
    ],
)
def test_a_result_that_cannot_be_drawn_leaves_no_file(query, cause):
    assert cause in cli("sql", query, "-o", "a.png", code=1).stderr
    assert not list(Path().iterdir())


def run_id_of(pipeline):
    return cli("sql", "--csv", f"select run_id from {pipeline}.summary").stdout.split()[-1]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_run_with_no_grid_says_so(name):
    query = "select run_id, 0 as row, 0 as col, 1 from housie.summary"
    for command in (["sql", query], ["plot", run_id_of("housie")]):
        assert "this run of housie has no grid" in cli(*command, "-o", name, code=2).stderr


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_plot_gives_the_command_that_draws_a_users_pipeline(suffix, lake, monkeypatch):
    run_id = run_id_of("route")
    monkeypatch.delenv("GRIDLAKE_LAKE")
    refusal = cli("plot", run_id, "--lake", lake, "-o", f"a.{suffix}", code=2).stderr
    cli(*shlex.split(refusal.splitlines()[-1])[1:])
    assert Path(f"map.{suffix}").exists()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert '".[plot]"' in cli("sql", "from regions.cells", "-o", "a.png", code=1).stderr
