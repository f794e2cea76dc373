"""The tables of inputs/: grids and masks that line up with the main input, and other tables."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from folders import folder, grid_table, raster, refusal, values_of
from support import cli, query, rows_of, write

import gridlake

HEIGHTS = {"inputs/heights": grid_table("heights", "double")}
WATER = {"inputs/water": "create table water (row integer, col integer)"}
PRICES = {
    "inputs/prices": """create table prices (
        code integer primary key,
        name varchar not null,
        price decimal(6, 2) check (price >= 0),
        since date default '2000-01-01'
    )""",
    "summary": "select sum(price)::double as total from prices",
}
NUMBERS = np.arange(1.0, 21).reshape(4, 5)


@pytest.fixture(autouse=True)
def main_input(in_scratch_folder):
    raster("main.tif", np.ones((2, 3), "uint8"))


def heights(file, main="main.tif", **options):
    return values_of(gridlake.apply(folder(HEIGHTS), main, heights=file, **options), "heights")


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["uint8", "float32"])
def test_a_grid_may_cover_more_or_less_and_be_south_up(kind):
    numbers = NUMBERS.astype(kind)
    inner = [[7, 8, 9], [12, 13, 14]]
    assert heights(raster("more.tif", numbers, -10, 10), band_rows=1) == inner
    assert heights(raster("up.tif", numbers[::-1], -10, -30, south_up=True)) == inner
    less = raster("less.tif", numbers[:1, :1], 10, -10)
    assert heights(less, band_rows=1) == [[None, None, None], [None, 1, None]]


def test_a_global_grid_may_count_its_longitudes_from_elsewhere():
    main = raster("world.tif", np.ones((2, 4), "uint8"), -180, 90, 90, crs=4326)
    other = raster("other.tif", NUMBERS[:2, :4], 0, 90, 90, crs=4326)
    assert heights(other, main) == [[3, 4, 1, 2], [8, 9, 6, 7]]


def test_a_grid_with_no_place_is_matched_by_cell():
    with pytest.warns(gridlake.GridlakeWarning, match="matched by cell"):
        assert heights(write("a.csv", "1,2,3\n4,5,6\n")) == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("kind", ["uint8", "float32"])
def test_a_mask_has_the_cells_with_data_that_are_not_0(kind):
    file = raster("a.tif", np.array([[0, 2, 9], [1, 0, 0]], kind), nodata=9)
    result = gridlake.apply(folder(WATER), "main.tif", water=file)
    assert rows_of(result, "water") == {(0, 1), (1, 0)}


def test_a_mask_of_booleans_has_the_cells_that_are_true():
    main = write("main.txt", "ab\ncd\n")
    file = write("a.csv", "TRUE,FALSE\nFALSE,TRUE\n")
    assert rows_of(gridlake.apply(folder(WATER), main, water=file), "water") == {(0, 0), (1, 1)}


def test_a_grid_has_its_own_band_and_no_data():
    file = raster("a.tif", np.array([NUMBERS, NUMBERS + 100]))
    assert "heights_band" in refusal(folder(HEIGHTS), "main.tif", heights=file)
    found = heights(file, heights_band=2, heights_nodata=102)
    assert found == [[101, None, 103], [106, 107, 108]]
    file = raster("b.tif", np.where(NUMBERS == 1, -9999, NUMBERS))
    assert "--set heights_nodata=-9999" in refusal("toy", "main.tif", heights=file)


def test_only_an_optional_input_may_be_left_out():
    assert "the option heights needs the path" in refusal(folder(HEIGHTS), "main.tif")
    files = HEIGHTS | WATER | {"inputs/prices": PRICES["inputs/prices"]}
    optional = {name: f"-- optional\n{text}" for name, text in files.items()}
    result = gridlake.apply(folder(optional), "main.tif")
    assert [rows_of(result, name) for name in ("heights", "water", "prices")] == [set()] * 3


def test_a_table_is_matched_by_its_header():
    write("a.csv", "Price,note,NAME,code\n1.5,x,oak,1\n,y,007,2\n")
    write("b.csv", "Prices of 2020\n\ncode;name;price\r\n1;oak;1,50\r\n2;007;\r\n")
    frame = pl.DataFrame({"name": ["oak", "007"], "code": [1.0, 2.0], "price": [1.5, None]})
    frame.write_parquet("c.parquet")
    since = date(2000, 1, 1)
    for file in ("a.csv", "b.csv", "c.parquet"):
        result = gridlake.apply(folder(PRICES), "main.tif", prices=file)
        assert rows_of(result, "prices") == {(1, "oak", 1.5, since), (2, "007", None, since)}


BAD_ROWS = [
    ("x,ash,1", "code must be integer"),
    ("2.5,ash,1", "code must be integer"),
    ("2,ash,1.2345", "price must be decimal"),
    ("2,ash,-1", "this row fails"),
    ("2,,1", "this row fails"),
    (",ash,1", "this row fails"),
    ("1,ash,1", "the same code"),
    ("2,ash,1,1", "more fields"),
]


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize(("row", "cause"), BAD_ROWS)
def test_a_bad_row_is_refused_with_its_line(row, cause):
    file = write("a.csv", f"code,name,price\n1,oak,1\n\n{row}\n3,elm,1\n")
    message = refusal(folder(PRICES), "main.tif", prices=file)
    assert "a.csv: line 4" in message
    assert cause in message


def test_a_table_that_lacks_a_column_or_has_a_bad_record_is_refused():
    file = write("a.csv", "code,name\n1,oak\n")
    assert "no column price" in refusal(folder(PRICES), "main.tif", prices=file)
    pl.DataFrame({"code": [1, 2], "name": "oak", "price": [1, -1]}).write_parquet("b.parquet")
    assert "record 2: this row fails" in refusal("toy", "main.tif", prices="b.parquet")


def test_an_input_that_cannot_be_used_is_named_and_loses_nothing():
    good = gridlake.apply(folder(HEIGHTS), "main.tif", heights=raster("good.tif", NUMBERS))
    causes = {
        "gone.tif": "no such file",
        raster("shifted.tif", NUMBERS, 5): "origin or cell size differs",
        raster("coarse.tif", NUMBERS, size=20): "origin or cell size differs",
        raster("zone.tif", NUMBERS, crs=32634): "coordinate system differs",
        raster("beside.tif", NUMBERS, 30): "does not overlap",
        write("small.csv", "1,2\n3,4\n"): "it has 2 x 2 cells",
    }
    for file, cause in causes.items():
        message = refusal("toy", "main.tif", heights=file)
        assert str(file) in message
        assert cause in message.lower()
    assert query("select distinct run_id from toy.heights") == [(good.run_id,)]


def test_a_project_follows_a_changed_input_also_for_a_main_input_that_is_kept():
    folder(PRICES, "project/toy")
    main = write("project/inbox/a.txt", "ab\n")
    write("project/inbox/b.txt", "cd\n")
    job = 'pipeline = "toy"\ninputs = "inbox"\nsettle = 0\non_missing = "keep"\n'
    config = write(
        "project/gridlake.toml", f'lake = "lake"\n[jobs.a]\n{job}prices = "prices.csv"\n'
    )

    def total_with(price):
        write("project/prices.csv", f"code,name,price\n1,oak,{price}\n")
        plan = cli("run", config, "--dry-run").stdout.partition("inbox/a.txt")[2]
        cli("run", config)
        return plan, query("select distinct total from toy.summary", "project/lake")

    assert total_with(1)[1] == [(1,)]
    plan, total = total_with(2)
    assert "prices" in plan
    assert total == [(2,)]
    assert "unchanged" in total_with(2)[0]
    main.unlink()
    assert total_with(3)[1] == [(3,)]


def test_a_kept_input_is_lined_up_with_a_changed_grid():
    Path("inbox").mkdir()
    main = Path("main.tif").rename("inbox/main.tif")
    gridlake.batch(folder(HEIGHTS), "inbox", heights=raster("a.tif", NUMBERS))
    main.unlink()
    raster("a.tif", NUMBERS, -10, 10)
    kept = gridlake.batch("toy", "inbox", heights="a.tif", on_missing="keep")[-1]
    assert values_of(kept, "heights") == [[7, 8, 9], [12, 13, 14]]


def test_an_output_does_not_overwrite_a_further_input():
    text = "code,name,price\n1,oak,1\n"
    cli("apply", folder(PRICES), "main.tif", "--set", f"prices={write('a.csv', text)}")
    assert "a.csv" in cli("sql", "from toy.summary", "-o", "a.csv", code=2).stderr
    assert Path("a.csv").read_text() == text
