import csv
import io
import json
import runpy
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest
from support import ROOT, WORKED_EXAMPLE, cli, contents, example_project, records, write

import gridlake
from gridlake.base.text import literal
from gridlake.spec import builtin


@pytest.fixture(scope="module")
def shared_result(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("queries")):
        return gridlake.peel(write("grid.txt", WORKED_EXAMPLE))


@pytest.fixture(autouse=True)
def result(shared_result, monkeypatch):
    """The run in the lake that these tests read. One that adds runs takes `own_lake`."""
    monkeypatch.setenv("GRIDLAKE_LAKE", str(shared_result.path.parents[1]))
    return shared_result


@pytest.fixture
def own_lake(result, monkeypatch):
    monkeypatch.delenv("GRIDLAKE_LAKE")
    gridlake.peel(write("grid.txt", WORKED_EXAMPLE))


def test_sql_as_a_table_as_json_and_from_standard_input():
    lines = cli("sql", "select * from peel.rounds").stdout.splitlines()
    assert lines[0].split() == ["run_id", "job", "input", "round", "removed", "remaining"]
    assert [line.split()[-2] for line in lines[2:5]] == ["13", "12", "7"]
    text = "select sum(removed) as n, 'nan'::double as x, 1 as a, 2 as a from peel.rounds; -- end"
    assert records("sql", input=text) == [{"n": 43, "x": None, "a": 1, "a_1": 2}]
    assert "nope" in cli("sql", "from nope", code=1).stderr
    assert "there is no lake" in cli("sql", "from runs", "--lake", "elsewhere", code=1).stderr


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("describe peel.rounds", "remaining"),
        ("show all tables", "neighbour_counts"),
        ("summarize peel.rounds", "removed"),
        ("explain analyze select * from peel.summary", "Parquet"),
        ("pivot peel.rounds on round using max(removed) group by job", "13"),
        ("create temp table t as select 'é copy' as \"copy\"; from t", "é copy"),
        ("from range(5000)", "the first 1,000 rows"),
        ("select now(), [1], {a: 1}, 1.5, null", "NULL"),
    ],
)
def test_the_ways_of_reading(text, shown):
    assert shown.lower() in cli("sql", text).stdout.lower()


def test_csv_keeps_text_as_text():
    texts = ["=1+1", "@", "-5", "+a", 'a,"b"\nc', ""]
    columns = ", ".join(f'{literal(text)} as "=c{at}"' for at, text in enumerate(texts))
    header, row = csv.reader(io.StringIO(cli("sql", "--csv", f"select {columns}, -3").stdout))
    assert header[0] == "'=c0"
    assert row == ["'=1+1", "@", "-5", "'+a", 'a,"b"\nc', "", "-3"]
    assert cli("sql", "--csv", "select 1 as a, null as b, '' as c").stdout == 'a,b,c\n1,,""\n'
    assert '"x;=1+1"' in cli("sql", "--csv", "select 1, 'x;=1+1'").stdout


def test_sums_stay_exact_in_parquet():
    for value, kind in ((2**53 + 1, pl.Int64), (2**64 + 1, pl.Decimal(38, 0))):
        cli("sql", f"select sum({value}::hugeint) as total", "-o", "out/total.parquet")
        total = pl.read_parquet("out/total.parquet")["total"]
        assert (total[0], total.dtype) == (value, kind)


@pytest.mark.parametrize(
    "text",
    [
        "copy (select 1) to '{part}'",
        "select 'é森'; /* é */ CoPy (select 1) to '{part}'",
        "with x as (select 'é森森'), y as (copy (select 1) to '{part}') select 1",
        "explain analyze copy (select 1) to '{part}'",
        "explain analyze export database '{run}'",
        "create temp table t as with x as (copy (select 1) to '{part}') select 1",
        "from query('with x as (co' || 'py (select 1) to ''{part}'') select 1')",
        "export database '{run}'",
        "attach '{run}/new.duckdb'",
        "set log_query_path = '{part}'",
        "from enable_logging(storage = 'file', storage_path = '{run}')",
        "from enable_profiling(save_location = '{run}/manifest.json'); select 1",
        "drop view peel.rounds",
        "create table t as select 1",
        "delete from peel.cells",
    ],
)
def test_no_statement_alters_the_lake(text, result):
    lake = result.path.parents[1]
    before, part = contents(lake), result.path / "cells" / "part-00000.parquet"
    assert "error: " in cli("sql", text.format(part=part, run=result.path), code=1).stderr
    assert contents(lake) == before


def test_no_output_goes_into_the_lake(result):
    part = result.path / "cells" / "part-00000.parquet"
    for arguments in (["sql", "select 1", "-o", part], ["export", result.path.parents[1]]):
        assert "inside the lake" in cli(*arguments, code=2).stderr


def test_several_statements_each_give_their_rows():
    text = "select 1 as a; create temp table t as select ';' as b; from t; -- done;"
    assert records("sql", text) == [{"a": 1}, {"b": ";"}]


def test_grid_draws_cells_in_their_place():
    assert cli("sql", "--grid", "from peel.cells").stdout == WORKED_EXAMPLE
    cells = "from (values (1, 2, 10), (2, 0, 7), (2, 1, null)) as t (row, col, n)"
    assert cli("sql", "--grid", cells).stdout == " .  .  .\n .  . 10\n 7  .  .\n"
    far = cli("sql", "--grid", "select 5000 as row, 1 as col, 'x'")
    assert (far.stdout, far.stderr) == (".x\n", "note: the top left is row 5000, col 0\n")
    for text, cause in (
        ("from peel.rounds", "needs row, col and one more column"),
        ("select 0 as row, col, value from peel.cells", "comes twice"),
    ):
        assert cause in cli("sql", "--grid", text, code=1).stderr


def test_memory_caps_sql_and_export():
    [limit] = records("sql", "--memory", "1GB", "select current_setting('memory_limit') as it")
    assert 300 < float(limit["it"].removesuffix(" MiB")) < 550
    for command in (["sql", "select 1"], ["export", "out"]):
        assert "would do is 300MB" in cli(*command, "--memory", "50MB", code=2).stderr


def test_a_connection_gives_frames_and_a_result_shows_in_a_notebook(own_lake):
    assert gridlake.connect().sql("select removed from peel.summary").pl().item() == 43
    shown = gridlake.peel(write("<b>.txt", "@@"))._repr_html_()
    assert "&lt;b&gt;.txt" in shown
    assert "<th>removed</th><td>2</td>" in shown


def test_a_long_list_of_ties_is_cut_short(own_lake):
    printed = cli("bingo", write("game.txt", "1\n" + "\n1 2\n" * 500)).stdout
    assert "500 boards tie: 1 (column 0, score 2), " in printed
    assert "10 (column 0, score 2), and 490 more" in printed


def test_tables_runs_and_export(own_lake):
    assert "One row per side" in cli("tables").stdout
    [sides] = records("tables", "regions.sides")
    assert sides["key"] == ["run_id", "row", "col", "facing"]
    gridlake.batch("peel", write("bad.txt", "x"))
    assert [each["status"] for each in records("runs")] == ["ok", "failed"]
    assert "unknown symbol 'x'" in cli("runs").stdout
    cli("export", "out")
    assert {path.stem for path in Path("out/peel").iterdir()} == set(
        builtin.pipelines()["peel"].tables
    )
    assert pl.read_parquet("out/peel/rounds.parquet")["remaining"].to_list()[-2:] == [29, 28]


def test_the_generated_files_are_up_to_date():
    page = runpy.run_path(ROOT / "docs" / "generate.py")["tables_page"]()
    assert page == (ROOT / "docs" / "tables.md").read_text(), "run: make generate"
    assert builtin.COMPILED.read_text() == builtin.as_json() + "\n", "run: make generate"


def test_the_documented_queries_give_rows(own_lake):
    cli("run", example_project(), "--lake", "lake")
    page = (ROOT / "docs" / "queries.md").read_text().partition("## Recipes for maps")[0]
    blocks = page.split("```sql\n")[1:]
    assert blocks
    with gridlake.connect() as connection:
        for block in blocks:
            assert connection.execute(block.partition("```")[0]).fetchall(), block


def test_json_has_no_nan_at_any_depth():
    text = "select ['nan'::double, 1] as a, {'b': ['-inf'::float]} as c, 'NaN \" Infinity' as text"
    shown = cli("sql", "--json", text).stdout
    assert json.loads(shown, parse_constant=pytest.fail) == {
        "a": [None, 1],
        "c": {"b": ["-Infinity"]},
        "text": 'NaN " Infinity',
    }


@pytest.mark.parametrize("value", ["interval '-90 minutes'", "[interval '2000 hours']"])
def test_an_interval_that_parquet_cannot_hold_is_written_as_text(value):
    cli("sql", f"select {value} as took", "-o", "took.parquet")
    same = f"select cast_to_type(took, {value}) = {value} as same from 'took.parquet'"
    assert records("sql", same) == [{"same": True}]
