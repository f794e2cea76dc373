"""The table `lines`, a pipeline with no grid, and a grid that a query cuts from the lines."""

import gzip
from decimal import Decimal
from pathlib import Path

import pytest
from folders import folder, refusal, values_of
from support import cli, query, rows_of, write

import gridlake
from gridlake.readers.reading import BLOCK

NO_GRID = {"summary": "select count(*) as lines from lines"}
CUT = {
    "cells": """select "row", unnest(range(length(text))) as col, unnest(split(text, '')) as value
        from lines where section = 1""",
    "moves": "select text from lines where section = 2",
    "area": "select height * width as area from parameters",
    "summary": "select height, width, area from parameters, (select area from area)",
}
TEXT = "\n a,b \n#é\t\n\n \n\nlast"
LINES = {(1, 1, " a,b "), (1, 2, "#é\t"), (2, 6, "last")}
SAVED = {
    "plain": TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "gzip": gzip.compress(f"{TEXT}\n\n".encode()),
}


@pytest.mark.parametrize("form", SAVED)
def test_lines_are_the_text_as_it_stands(form):
    assert rows_of(gridlake.apply(folder(NO_GRID), write("a", SAVED[form])), "lines") == LINES


def test_sections_go_on_from_one_block_to_the_next():
    count = BLOCK // 1000
    file = write("a.txt", f"{'x' * 999}\n{'y' * 999}\n\n" * count)
    lines = gridlake.apply(folder(NO_GRID), file).table("lines").select("section", "row")
    expected = [(part + 1, 3 * part + line) for part in range(count) for line in (0, 1)]
    assert sorted(lines.collect().rows()) == expected


def test_a_file_with_no_text_is_refused():
    assert "empty" in refusal(folder(NO_GRID), write("a.txt", "\n \n"))
    assert "a.bin" in refusal("toy", write("a.bin", bytes(range(256))))


def test_a_run_with_no_grid_can_be_exported_and_not_drawn():
    result = gridlake.apply(folder(NO_GRID), write("a.txt", "one\nthree\n"))
    assert gridlake.apply("toy", "a.txt").status == "unchanged"
    assert query("select height, width from toy.parameters") == [(None, None)]
    assert "no picture" in cli("plot", result.run_id, "-o", "a.png", code=2).stderr
    cells = 'select run_id, "row", 0 as col, 1 as value from toy.lines'
    assert "no raster" in cli("sql", cells, "-o", "a.tif", code=2).stderr
    cli("export", "out")
    assert any("lines" in str(path) for path in Path("out").rglob("*"))


def test_a_query_cuts_the_grid_and_every_table_has_its_size():
    files = CUT | {
        "looped": "from size",
        "looped.toml": 'steps = ["size"]',
        "looped/size": "select height, width from parameters",
        "audits/sized": "from parameters where height is null",
    }
    result = gridlake.apply(folder(files), write("a.txt", "#.#\n@\n\n<>^\nv\n"))
    assert values_of(result) == [["#", ".", "#"], ["@", None, None]]
    assert rows_of(result, "moves") == {("<>^",), ("v",)}
    assert rows_of(result, "looped") == {(2, 3)}
    assert query("select height, width, area from toy.summary") == [(2, 3, 6)]


def test_a_table_before_the_cut_may_read_options_and_not_the_size():
    files = CUT | {
        "parameters": "create table parameters (part integer default 1)",
        "chosen": 'select "row", text from lines, parameters where section = part',
        "cells": 'select "row", 0 as col, text as value from chosen',
    }
    assert values_of(gridlake.apply(folder(files), write("a.txt", "a\nb\n\nc\n"))) == [["a"], ["b"]]
    write("toy/chosen.sql", 'select "row", text, height from lines, parameters')
    assert "chosen.sql" in refusal("toy", "a.txt")


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ('0 as "row", 0 as col, text as value from lines', "two rows for the cell (row 0, col 0)"),
        ('"row", -1 as col, text as value from lines', "the cell (row 0, col -1), which is off"),
        ('"row", null::int as col, text as value from lines', "the cell (row 0, col null)"),
        ('"row", 0 as col, text as value from lines where false', "no rows"),
    ],
)
def test_cells_that_are_no_grid_are_refused(cells, cause):
    message = refusal(folder({"cells": f"select {cells}"}), write("a.txt", "a\nb\n"))
    assert f"cells.sql gives {cause}" in message


@pytest.mark.parametrize(
    ("kind", "number"), [("bigint", 2**60 + 1), ("decimal(30, 20)", "0.12345678901234567891")]
)
def test_cut_cells_keep_their_type(kind, number):
    cells = f'select "row", 0 as col, text::{kind} as value from lines'
    result = gridlake.apply(folder({"cells": cells}), write("a.txt", f"{number}\n\n-9999\n"))
    assert values_of(result) == [[Decimal(number)], [None], [-9999]]


BOTH = {"summary": "select count(*) as cells, (select max(text) from lines) as last from cells"}


def test_a_pipeline_may_read_both_lines_and_cells():
    gridlake.apply(folder(BOTH), write("a.csv", "1,2\n3,4\n"))
    assert query("select cells, last from toy.summary") == [(4, "3,4")]


@pytest.mark.sweep
@pytest.mark.parametrize("files", [NO_GRID, CUT, BOTH], ids=["no grid", "cut", "both"])
def test_a_kept_input_gives_what_its_file_gave(files):
    file = write("inbox/a.txt", "ab\ncd\n")
    [first] = gridlake.batch(folder(files), "inbox")
    expected = [rows_of(first, table) for table in ("lines", "summary")]
    file.unlink()
    write("toy/more.sql", "select 1 as one")
    kept = gridlake.batch("toy", "inbox", on_missing="keep")[-1]
    assert kept.run_id != first.run_id
    assert [rows_of(kept, table) for table in ("lines", "summary")] == expected
