"""A typed cells.sql: each cell has the value that was saved, or is refused with its place."""

import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from folders import folder, grid_table, raster, refusal, values_of
from support import cli, query, write

import gridlake

FEW = {"max_values": 5}
FORMS = ["tif", "npy", "asc", "csv", "commas", "long", "parquet"]
COUNTED = np.arange(12).reshape(3, 4)
GRIDS = {
    "double": (COUNTED - 5) / 7,
    "float": ((COUNTED - 5) / 7).astype("float32"),
    "smallint": (COUNTED * 11 - 50).astype("int16"),
    "integer": (COUNTED * 100_003 - 7).astype("int32"),
    "bigint": COUNTED + 2**62 + 1,
}


def typed(kind, more=""):
    return folder({"cells": grid_table("cells", kind, more)})


def read(kind, file, **options):
    return values_of(gridlake.apply(typed(kind), file, lake=tempfile.mkdtemp(dir="."), **options))


def as_text(grid, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in grid)


def saved(form, grid):
    rows, cols = np.indices(grid.shape).reshape(2, -1)
    long = pl.DataFrame({"row": rows, "col": cols, "value": grid.ravel()}).reverse()
    if form == "tif":
        raster("grid.tif", grid)
    elif form == "npy":
        np.save("grid.npy", grid)
    elif form == "asc":
        header = "ncols 4\nnrows 3\nxllcorner 0\nyllcorner 0\ncellsize 1\n"
        write("grid.asc", header + as_text(grid, " "))
    elif form == "csv":
        write("grid.csv", as_text(grid, ","))
    elif form == "commas":
        write("grid.commas", as_text(grid, ";").replace(".", ","))
    elif form == "long":
        long.write_csv("grid.long")
    else:
        long.write_parquet("grid.parquet")
    return f"grid.{form}"


@pytest.mark.sweep
@pytest.mark.parametrize("kind", GRIDS)
def test_numbers_are_read_as_saved_however_many_differ(kind):
    files = [saved(form, GRIDS[kind]) for form in FORMS]
    results = gridlake.batch(typed(kind), files, **FEW)
    assert [getattr(result, "error", None) for result in results] == [None] * len(files)
    for result in results:
        assert values_of(result) == GRIDS[kind].tolist(), result.input


def test_wide_integers_in_text_may_all_differ():
    grid = np.arange(70_000).reshape(-1, 100) * 1001 + 2**61
    assert read("bigint", saved("csv", grid), **FEW) == grid.tolist()
    assert read("bigint", write("a.csv", "1.0,1e3\n-2,NA\n")) == [[1, 1000], [-2, None]]


def test_decimals_keep_all_their_digits():
    texts = [[f"{row}.1234567890123456789{col}" for col in range(4)] for row in range(3)]
    file = write("a.csv", as_text(texts, ","))
    assert read("decimal(30, 20)", file, **FEW) == [list(map(Decimal, row)) for row in texts]
    assert read("decimal(30, 20)", write("b.csv", "0.1,1e-7\n2,3\n"))[0] == [
        Decimal("0.1"),
        Decimal("1e-7"),
    ]
    expected = [[Decimal("0.1"), Decimal("-2.35"), Decimal("1234.57")]]
    assert read("decimal(6, 2)", write("b.csv", "0.1,-2.35,1234.57\n")) == expected
    for kind in ("float32", "float64"):
        assert read("decimal(6, 2)", raster("c.tif", np.array(expected, kind))) == expected


def test_booleans_enums_and_the_widest_integers():
    assert read("boolean", write("a.csv", "1,0\n0,\n")) == [[True, False], [False, None]]
    assert read("boolean", write("b.csv", "TRUE,FALSE\nFALSE,TRUE\n"))[0] == [True, False]
    assert read("boolean", saved("npy", np.array([[True, False]]))) == [[True, False]]
    assert read("boolean", raster("c.tif", np.array([[1, 0]], "float32"))) == [[True, False]]
    assert read("enum('#', '.')", write("d.txt", "#.\n.#\n")) == [["#", "."], [".", "#"]]
    assert read("integer", write("e.txt", "12\n30\n"), input_format="chars") == [[1, 2], [3, 0]]
    assert read("hugeint", write("f.csv", f"1e23,{10**30 + 1}\n2,3\n"))[0] == [10**23, 10**30 + 1]
    assert read("ubigint", saved("npy", np.array([[2**64 - 3, 1]], "uint64"))) == [[2**64 - 3, 1]]


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["int16", "int32", "float32", "float64"])
def test_no_data_is_null(kind):
    cells = np.array([[1, -5, 7], [8, 3, 4]], kind)
    file = raster("a.tif", cells, nodata=-5, mask=[[1, 1, 1], [1, 1, 0]])
    assert read("integer", file, nodata=7) == [[1, None, None], [8, 3, None]]


def test_nan_blanks_and_the_largest_float_are_no_data_and_their_neighbours_are_not():
    least = np.finfo("float32").min
    cells = np.array([[np.nan, least, np.inf, 0.5]], "float32")
    assert read("double", raster("a.tif", cells, nodata=-3.40282e38)) == [[None, None, np.inf, 0.5]]
    file = write("b.csv", "1.5,NA,\n0.1,0.100000001,2\n")
    assert read("double", file, nodata=0.1) == [[1.5, None, None], [None, 0.100000001, 2]]
    cells = 2**60 + COUNTED
    expected = np.where(COUNTED == 1, None, cells).tolist()
    assert read("bigint", saved("npy", cells), nodata=2**60 + 1, **FEW) == expected


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["int16", "int32", "float32"])
def test_a_scale_and_an_offset_give_the_same_for_any_stored_type(kind):
    cells = np.array([[110, 3, -1, 7]], kind)
    file = raster("a.tif", cells, nodata=-1, scales=[0.1], offsets=[0.4])
    assert read("double", file, nodata=1.1) == [[11.4, 0.7, None, None]]
    assert read("decimal(4, 1)", file)[0][:2] == [Decimal("11.4"), Decimal("0.7")]


def test_classes_are_given_the_type():
    file = raster("a.tif", np.array([[1, 2, 3]], "int32"))
    assert read("double", file, classes={1: "0.5", "*": "2"}) == [[0.5, 2, 2]]
    assert "row 0, col 0" in refusal(typed("double"), file, classes={1: "wood", "*": "2"})


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["int16", "int32", "float32"])
def test_a_fill_that_is_not_declared_is_refused_until_a_flag_settles_it(kind):
    file = raster("a.tif", np.array([[-9999, 1], [2, 3]], kind))
    assert "--nodata -9999" in refusal(typed("double"), file)
    assert read("double", file, nodata=-9999) == [[None, 1], [2, 3]]
    assert read("double", file, all_classes=True) == [[-9999, 1], [2, 3]]


MISFITS = [
    ("integer", "2.5", "the value '2.5' does not fit integer"),
    ("utinyint", "256", "the value '256' does not fit utinyint"),
    ("utinyint", "-1", "the value '-1' does not fit utinyint"),
    ("decimal(3, 1)", "0.25", "the value '0.25' does not fit decimal"),
    ("decimal(30, 20)", "1e30", "does not fit decimal"),
    ("bigint", "2.5", "the value '2.5' does not fit bigint"),
    ("float", "1e300", "does not fit float"),
    ("double", "wood", "the value 'wood' does not fit double"),
    ("boolean", "2", "the value '2' does not fit boolean"),
    ("enum('0', '1')", "2", "the value '2' does not fit ENUM"),
    ("integer check (value < 5)", "5", "the value '5' fails"),
    ("integer not null", "", "a cell with no data fails"),
]


@pytest.mark.sweep(every=5)
@pytest.mark.parametrize(("kind", "cell", "cause"), MISFITS)
def test_a_cell_that_does_not_fit_is_refused_and_the_last_good_run_stays(kind, cell, cause):
    good = gridlake.apply(typed(kind), write("a.csv", "1,0,1\n0,1,1\n1,1,0\n"))
    message = refusal("toy", write("a.csv", f"1,0,1\n0,1,{cell}\n1,1,0\n"))
    assert "a.csv" in message
    assert "row 1, col 2" in message
    assert cause in message
    assert query("select run_id from toy.summary") == [(good.run_id,)]


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [*GRIDS, "decimal(30, 2)"])
def test_a_kept_input_has_the_numbers_of_its_file(kind):
    file = saved("npy", GRIDS.get(kind, GRIDS["bigint"]))
    Path("inbox").mkdir()
    file = Path(file).rename("inbox/grid.npy")
    [first] = gridlake.batch(typed(kind), "inbox", **FEW)
    expected = values_of(first)
    file.unlink()
    write("toy/more.sql", "select 1 as one")
    kept = gridlake.batch("toy", "inbox", on_missing="keep", **FEW)[-1]
    assert kept.run_id != first.run_id
    assert values_of(kept) == expected


def test_a_follower_reads_a_model_s_numbers():
    typed("double")
    folder({"cells": grid_table("cells", "double")}, "second")
    write(
        "models/thirds.sql", 'select run_id, input, "row", col, value / 3 as value from toy.cells'
    )
    first = f'pipeline = "toy"\ninputs = "{saved("npy", GRIDS["double"])}"\nsettle = 0\n'
    second = 'pipeline = "second"\nafter = ["first"]\nmodel = "thirds"\n'
    write("gridlake.toml", f'models = "models"\n[jobs.first]\n{first}[jobs.second]\n{second}')
    cli("run")
    values = query('select value from second.cells order by "row", col')
    assert values == [(value / 3,) for value in GRIDS["double"].ravel()]
