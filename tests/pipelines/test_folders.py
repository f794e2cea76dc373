"""A user's pipeline: a folder of SQL, with loops and tables in Python."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import rasterio
import reference
from maps import blocks, geotiff
from scipy import ndimage
from support import (
    ROOT,
    WORKED_EXAMPLE,
    cli,
    contents,
    query,
    records,
    rows_of,
    with_added_files,
    write,
)

import gridlake
from gridlake.engine import job_setup, pipelines
from gridlake.spec.options import PeelOptions

EXAMPLES = ROOT / "examples/pipelines"
TOY = {
    "parameters.sql": "create table parameters (\n"
    "wanted varchar default 'A',  -- what to find\nleast integer default 0 check (least >= 0))",
    "found.sql": "-- key: row, col\nselect row, col from cells, parameters where value = wanted",
    "summary.sql": "select count(*) as found from found",
}
DECLARED = "create table found (row integer not null, col integer)"
ENDLESS = (
    "with recursive r (row, col) as (select 0, 0 union all select row, 1 - col from r) "
    "select max(row) as row, max(col) as col from r"
)


def toy(files=(), name="toy"):
    """Write the folder anew, with some files changed. None leaves one out."""
    shutil.rmtree(name, ignore_errors=True)
    for file, text in (TOY | dict(files)).items():
        if text is not None:
            write(f"{name}/{file}", text)
    write("a.txt", "AB\nAA\n")
    return name


def in_python(body, declared=DECLARED):
    source = f"import polars as pl\n\n\ndef found(cells):\n    {body}\n"
    return {"found.sql": declared, "found.py": source}


def test_life_equals_a_convolution():
    board = np.random.default_rng(0).random((12, 9)) < 0.4
    result = gridlake.apply(EXAMPLES / "life", board, alive=1, generations=6)
    expected = set()
    for generation in range(7):
        expected |= {(generation, *cell) for cell in np.argwhere(board).tolist()}
        block = ndimage.convolve(board.astype(int), np.ones((3, 3), int), mode="constant")
        last, board = board, (block == 3) | (board & (block == 4))
    assert rows_of(result, "lives") == expected
    assert result.summary.at_end == result.summary["at_end"] == last.sum() > 0


def test_the_flood_s_loop_equals_repeated_dilation():
    grid = np.random.default_rng(2).choice(list("...#"), (9, 9))
    grid[4, 4] = "S"
    result = gridlake.apply(EXAMPLES / "flood", grid, source="S", barrier="#")
    wet, expected = grid == "S", {(4, 4, 0)}
    for steps in range(1, 81):
        front = ndimage.binary_dilation(wet, mask=grid != "#") & ~wet
        expected |= {(*cell, steps) for cell in np.argwhere(front).tolist()}
        wet |= front
    assert rows_of(result, "flooded") == expected
    assert result.summary.farthest > 5


def test_distance_equals_scipy_s_and_refuses_degrees():
    grid = blocks(20, 30)
    source = geotiff("map.tif", grid, 32617, 5e5, 4e6, 30, -20)
    gridlake.apply(EXAMPLES / "distance", source, target="wet", classes={3: "wet", "*": "dry"})
    cli("sql", "select run_id, row, col, metres from distance.distances", "-o", "out.tif")
    with rasterio.open("out.tif") as raster:
        found = raster.read(1, masked=True)
    assert (found.mask == (grid == 9)).all()
    assert np.ma.allclose(found, ndimage.distance_transform_edt(grid != 3, sampling=(20, 30)))
    for crs in (4326, 3857):
        with pytest.raises(gridlake.AuditError, match=r"map_is_in_metres\.sql"):
            gridlake.apply(EXAMPLES / "distance", geotiff("m.tif", grid, crs, 0, 50, 0.1), target=3)


def test_a_copy_of_peel_gives_its_rows():
    shutil.copytree(ROOT / "sql/peel", "erode")
    rules = {"threshold": 2, "neighbours": 4}
    expected = reference.peel(WORKED_EXAMPLE.split(), **rules)
    write("in/a.txt", WORKED_EXAMPLE)
    write("in/b.txt", "@@\n")
    result, _ = gridlake.batch("erode", "in", audit=True, **rules)
    for name, rows in expected.items():
        assert rows_of(result, name) == rows
        assert {row[3:] for row in query(f"from erode.{name} where input = 'in/a.txt'")} == rows
    defaults = job_setup.job_of(pipelines.find("erode"), None, [], {}).parameters
    assert defaults.items() >= {"occupied": "@", "threshold": 4, "neighbours": 8}.items()
    assert (PeelOptions().threshold, PeelOptions().neighbours) == (4, 8)


def test_the_first_page_of_the_manual():
    command = cli("init", "--pipeline", "near").stdout.split("gridlake ")[-1].split()
    assert records(*command, "--set", "reach=2")[0]["most"] == 6
    assert cli("sql", "--grid", "select row, col, found from near.nearby").stdout[:6] == "245553"
    assert "is there already" in cli("init", "--pipeline", "near", code=2).stderr
    assert "uses the name peel" in cli("init", "--pipeline", "peel", code=2).stderr


def test_a_project_has_all_that_it_has_for_a_built_in():
    toy()
    write("models/marked.sql", "select run_id, input, row, col, '@' as value from toy.found")
    write("checks/none.sql", "-- severity: warn\nselect input, col from toy.found where col > 0")
    jobs = '[jobs.find]\npipeline = "toy"\ninputs = "a.txt"\nsettle = 0\nchecks = "checks"\n'
    jobs += '[jobs.thin]\npipeline = "peel"\nafter = "find"\nmodel = "marked"\n'
    top = 'models = "models"\nexport = {to = "out", layout = "by_input", tables = ["toy"]}\n'
    write("gridlake.toml", top + jobs)
    assert {each["action"] for each in records("run", "--dry-run")} == {"run", "build", "write"}
    found, thinned = records("run")
    assert (found["found"], thinned["removed"]) == (3, 3)
    assert found["notes"] == ["the check none warns (1 row: col=1)"]
    assert pl.read_parquet("out/toy/found/*").select("job", "row").rows()[-1] == ("find", 1)
    assert [each["status"] for each in records("run")] == ["unchanged"] * 2

    toy({"found.sql": None, "summary.sql": "select 7 as seven"})
    write("gridlake.toml", top + jobs.partition("checks")[0])
    assert "marked.sql: unknown table 'toy.found'" in cli("run", code=1).stderr
    Path("models/marked.sql").unlink()
    cli("run")
    assert sorted(path.name for path in Path("out/toy").iterdir()) == [
        "cells",
        "parameters",
        "summary",
    ]


def test_the_lake_opens_without_the_folder_and_runs_no_python_of_its_own():
    python = in_python("open('ran', 'w').close(); return cells.select('row', 'col')")
    result = gridlake.apply(toy(python), "a.txt")
    shutil.rmtree("toy")
    for name in ("ran", "lake/catalog.duckdb"):
        Path(name).unlink()
    assert query("select count(*) from toy.found") == [(len(rows_of(result, "found")),)] == [(4,)]
    assert records("tables", "toy.found")[0]["reads"] == ["toy.cells"]
    assert "out/toy/found.parquet" in cli("export", "out").stdout
    assert "has no raster" in cli("plot", result.run_id, "-o", "a.tif", code=2).stderr
    assert not Path("ran").exists()
    assert not any(b"open(" in data for data in contents("lake").values() if data)


def test_a_lost_definition_is_damage_that_the_next_run_mends():
    gridlake.apply(toy(), "a.txt")
    [kept] = Path("lake/toy/.definitions").iterdir()
    kept.write_text("{}")
    assert "is missing or damaged" in cli("status", code=1).stdout
    assert gridlake.apply("toy", "a.txt").status == "unchanged"
    assert query("select found from toy.summary") == [(3,)]


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize(
    ("edit", "status"),
    [
        (
            {"summary.sql": "-- One row.\nSELECT count(*)\n  AS found /* all */ FROM found;"},
            "unchanged",
        ),
        (
            {"found.py": "def found(cells):  # all\n\n  return cells.select(\"row\",'col')"},
            "unchanged",
        ),
        ({"summary.sql": "select count(*) + 0 as found from found"}, "ok"),
        ({"found.py": "def found(cells):\n    return cells.select('col', 'row')"}, "ok"),
        ({"audits/none.sql": "from found where row < 0"}, "ok"),
    ],
)
def test_a_changed_definition_is_a_reason_to_run_and_a_changed_layout_is_not(edit, status):
    files = {
        "found.sql": DECLARED,
        "found.py": "def found(cells):\n return cells.select('row','col')",
    }
    gridlake.apply(toy(files), "a.txt")
    assert gridlake.apply(toy(files | edit), "a.txt").status == status


def test_older_runs_are_read_by_column_name():
    old = gridlake.apply(toy({"summary.sql": "select 1 as a, 2 as b, 3 as c"}), "a.txt", job="old")
    summary = "-- default: d = 2 * 10\nselect 4 as d, 5 as c, 6 as b, 7 as e"
    gridlake.apply(toy({"summary.sql": summary, "more.sql": "select 1 as one"}), "a.txt")
    assert query("select job, d, c, b, e from toy.summary order by job") == [
        ("old", 20, 3, 2, None),
        ("toy", 4, 5, 6, 7),
    ]
    assert query("select job from toy.more") == [("toy",)]
    assert records("sql", "select a from toy.summary", "--run", old.run_id) == [{"a": 1}]
    assert rows_of(old, "summary") == {(1, 2, 3)}
    cli("export", "out", "toy.summary", "toy.more", "--layout", "by_input")
    assert sorted(pl.read_parquet("out/toy/summary/*")["d"]) == [4, 20]


def test_a_changed_type_or_another_folder_of_that_name_is_refused_and_loses_nothing():
    gridlake.apply(toy(), "a.txt")
    before = contents("lake")
    other = toy({"more.sql": "select 1 as one"}, "other/toy")
    assert "another pipeline of that name" in cli("apply", other, "a.txt", code=2).stderr
    toy({"summary.sql": "select 'three' as found"})
    refusal = "summary.sql: the column found is now varchar, and current runs have it as bigint"
    assert refusal in cli("apply", "toy", "a.txt", code=2).stderr
    assert contents("lake") == before
    cli("forget", "--pipeline", "toy")
    assert gridlake.apply("toy", "a.txt").summary.found == "three"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"found.sql": "selec 1"}, "found.sql: Parser Error"),
        ({"found.sql": "select nope from cells"}, "found.sql: Binder Error"),
        ({"found.sql": "from cels"}, "found.sql: unknown table 'cels'; did you mean 'toy.cells'"),
        ({"found.sql": "from peel.cells"}, "found.sql: unknown table 'peel.cells'"),
        ({"found.sql": "from summary"}, ".sql: it is in a cycle"),
        ({"found.sql": "copy cells to 'out.csv'"}, "found.sql: it may only read"),
        ({"found.sql": "from 'a.txt'"}, "found.sql: it may read only its pipeline's tables"),
        ({"found.sql": "select 1 as input"}, "found.sql: gridlake uses the name input"),
        ({"found.sql": "-- key: nope\nfrom cells"}, "found.sql: unknown key column 'nope'"),
        ({"found.sql": DECLARED}, "found.sql: a `create table` needs found.py"),
        ({"summary.sql": "select 1 as status"}, "summary.sql: gridlake uses the name status"),
        ({"summary.sql": None}, "toy: a pipeline needs a summary.sql"),
        ({"cells.sql": "select 1"}, "cells.sql: it must be a `create table`"),
        ({"My Table.sql": "select 1"}, "My Table.sql: a table's name must be of lower-case"),
        ({"audits/a.sql": "select nope from found"}, "a.sql: Binder Error"),
        (
            {"parameters.sql": "create table parameters (a int); copy (select 1) to 'out.csv'"},
            "one `c",
        ),
        ({"parameters.sql": "create table parameters (a) as (select 1)"}, "one `create table"),
        ({"parameters.sql": "create table parameters (width int)"}, "adds the column width"),
        (
            {"parameters.sql": "create table parameters (wanted text, band int)"},
            "option named band",
        ),
        (
            {"parameters.sql": "create table parameters (wanted text not null)"},
            "wanted needs a value",
        ),
        ({"audit/a.sql": "from found"}, "a.sql: it is no table, input, macro, audit or step"),
        ({"summary.sql": "-- default: a = b\nselect 1 as a, 2 as b"}, "must be a constant"),
        ({"summary.sql": "-- default: a = 'x'\nselect 1 as a"}, "must be a constant"),
        ({"summary.sql": "select union_value(a := 1) as a"}, "cast it to one type"),
        ({"other.py": ""}, "other.py: there is no table other.sql"),
        ({"found.py": "def found(:"}, "found.py: line 1"),
        ({"found.py": "def other(): pass"}, "found.py: it needs a function named found"),
        ({"found.py": "def found(cels): pass"}, "found.py: unknown table 'cels'"),
        ({"found.py": "import nope\ndef found(): pass"}, "found.py: line 1: ModuleNotFoundError"),
        ({"found.toml": "steps = ['nope']"}, "found.toml: unknown query 'nope'"),
        ({"found.toml": "steps = [{ until = 'a' }]"}, "found.toml: a step is"),
        ({"found.toml": "steps = ['cells = a']"}, "cannot have the name 'cells'"),
        ({"found.toml": "steps = ['a']", "found/a.sql": "select nope"}, "a.sql: Binder Error"),
        (
            {
                "found.toml": "steps = [{ while = 'never', do = ['late = never'] }]",
                "found/never.sql": "from cells where false",
                "found.sql": "select row, col from late",
            },
            "found.sql: unknown table 'late'",
        ),
    ],
)
def test_a_mistake_in_the_folder_is_refused_before_anything_is_written(files, message):
    toy(files)
    before = contents(".")
    assert message in cli("apply", "toy", "a.txt", code=2).stderr
    assert contents(".") == before


@pytest.mark.parametrize("name", ["peel", "models", "runs", "internal_peel", "My-Life"])
def test_a_folder_s_name_that_clashes(name):
    assert f"{name}: " in cli("apply", toy(name=name), "a.txt", code=2).stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("least=-1", "parameters.sql: least=-1: CHECK constraint failed"),
        ("least=1.5", "parameters.sql: least must be integer, not '1.5'"),
        ("least=x", "parameters.sql: least must be integer, not 'x'"),
        ("wantd=A", "did you mean 'wanted'?\n  wanted (varchar): what to find"),
    ],
)
def test_a_bad_option(setting, message):
    assert message in cli("apply", toy(), "a.txt", "--set", setting, code=2).stderr


def test_an_option_has_one_value_however_it_is_given_and_its_text_stays_text():
    text = "'); drop table parameters; --"
    first = records(
        "apply", toy(name="order"), "a.txt", "--set", "least=02", "--set", f"wanted={text}"
    )
    again = gridlake.apply("order", "a.txt", least=2, wanted=text)
    assert (again.status, again.run_id) == ("unchanged", first[0]["run_id"])
    assert query('select wanted, least, height from "order".parameters') == [(text, 2, 2)]


FAILURES = [
    ({"found.sql": "select value::integer as row, col from cells"}, "found.sql: Conversion Error"),
    ({"found.sql": "-- key: row\nselect row, col from cells"}, "found.sql: the audit key_of_found"),
    (
        {"found.sql": "-- key: row\nselect null::integer as row"},
        "found.sql: the audit key_of_found",
    ),
    ({"summary.sql": "select row::bigint as found from found"}, "summary_is_one_row failed"),
    ({"summary.sql": "select 1::bigint as found where false"}, "summary_is_one_row failed"),
    ({"audits/top.sql": "from found where row = 0"}, "top.sql: the audit top failed (1 row: row=0"),
    ({"audits/top.sql": "from cells where value::integer = 0"}, "top.sql: Conversion Error"),
    (in_python("return 1 / 0"), "found.py: line 5: ZeroDivisionError"),
    (in_python("raise SystemExit"), "found.py: line 5: SystemExit"),
    (in_python("return cells.select('nope')"), "found.py: ColumnNotFoundError"),
    (in_python("return 3"), "found.py: it must return a frame, not int"),
    (in_python("return cells"), "found.py: it gives the columns row, col, value"),
    (in_python("return cells.select(row=0.5, col=1)"), "found.py: row has fractions"),
    (in_python("return cells.select(row=None, col=1)"), "found.py: Constraint Error"),
]
ENDLESS_ONES = [
    ({"found.sql": ENDLESS}, "found.sql: it was still at work"),
    (in_python("while True: pass"), "found.py: it was still at work"),
    (
        {"found.toml": "steps = [{while = 'a', do = ['a']}]", "found/a.sql": "select 1"},
        "found/a.sql, round ",
    ),
]


@pytest.mark.slow
def test_a_failure_names_its_file_and_the_last_run_stays():
    gridlake.apply(toy(), "a.txt")
    for cases, timeout in ((FAILURES, None), (ENDLESS_ONES, 1)):
        for files, message in cases:
            [failure] = gridlake.batch(toy(files), "a.txt", timeout=timeout)
            assert message in str(failure.error)
            assert "fault in gridlake" not in str(failure.error)
    assert query("select found, (select count(*) from toy.found) from toy.summary") == [(3, 3)]
    assert list(Path("lake/.work").iterdir()) == []


@pytest.mark.slow
def test_a_built_in_s_input_a_model_and_a_check_have_a_time_limit():
    write("strip.txt", ("@" * 50_000 + "\n") * 2)
    failed = cli("peel", "strip.txt", "--engine", "sql", "--timeout", 0.5, code=1)
    assert "raise --timeout" in failed.stderr
    write("models/slow.sql", f"-- stored\n{ENDLESS}")
    write("checks/late.sql", ENDLESS)
    job = '[jobs.a]\npipeline = "peel"\ninputs = "a.txt"\nsettle = 0\n'
    write("gridlake.toml", f'models = "models"\nchecks = "checks"\ntimeout = 0.3\n{job}')
    write("a.txt", "@\n")
    errors = cli("run", code=1).stderr
    assert "slow.sql: it took over 0.3 s" in errors
    assert "late could not be run: it took over 0.3 s" in errors


def test_a_query_sees_one_run_unless_it_promises_to_keep_runs_apart():
    files = {
        "star.sql": "select * from cells cross join (select wanted from parameters)",
        "mixing.sql": "select distinct run_id, count(*) over () as cells from toy.cells",
        "apart.sql": "-- keeps runs apart\nselect run_id, count(*) as cells from cells group by 1",
        "audits/many.sql": "-- severity: warn\nfrom apart where cells > 2",
    }
    large, small = gridlake.batch(toy(files), ["a.txt", write("b.txt", "A\n")])
    assert (large.notes, small.notes) == (("the audit many warns (1 row: cells=4)",), ())
    assert rows_of(small, "star") == {(0, 0, "A", "A")}
    for table in ("mixing", "apart"):
        assert query(f"select cells from toy.{table} order by input") == [(4,), (1,)]
    stored = {each["table"]: each["stored"] for each in records("tables", "toy")}
    assert (stored["toy.mixing"], stored["toy.apart"]) == (True, False)


@pytest.mark.parametrize(("engine", "found"), [("polars", 4), ("sql", 3)])
def test_a_function_beside_a_query_is_its_twin(engine, found):
    files = in_python("return cells.select('row', 'col')", TOY["found.sql"])
    assert gridlake.apply(toy(files), "a.txt", engine=engine).summary.found == found


def test_every_type_comes_back_as_it_was():
    columns = (
        "sum(row) as total, 1.25 as share, 'inf'::double as odd, max(day) as day, "
        "max(list) as list, "
        "{'a': 1} as pair, interval 90 minute as span, 'x'::enum('x') as kind, null as nothing, "
        "'00000000-0000-0000-0000-000000000001'::uuid as id, '{}'::json as body, "
        "'\\x00'::blob as raw"
    )
    files = {
        "parameters.sql": "create table parameters (wanted varchar, day date, list integer[])",
        "summary.sql": f"select {columns} from cells, parameters",
    }
    result = gridlake.apply(toy(files), "a.txt", day=date(2020, 1, 2), list=[1, 2])
    figures = [2, 1.25, np.inf, "2020-01-02", [1, 2], {"a": 1}, "01:30:00", "x", None]
    assert list(result.summary.values())[:9] == figures
    again = f"select {columns} from toy.cells, toy.parameters"
    stored = "select * exclude (run_id, job, input) from toy.summary"
    assert str(query(stored)) == str(query(again))


@pytest.mark.slow
def test_a_folder_in_sql_is_a_built_in():
    env = with_added_files({f"sql/toy/{name}": text for name, text in TOY.items()})
    write("a.txt", "AB\nAA\n")
    write("gridlake.toml", '[jobs.a]\npipeline = "toy"\ninputs = "a.txt"\nwanted = "B"\nsettle = 0')
    assert records("run", env=env)[0]["found"] == 1


def test_a_loop_s_table_has_the_types_that_later_rounds_give_it():
    files = {
        "found.toml": "steps = ['pair = start', { while = 'large', do = ['pair = halve'] }]",
        "found/start.sql": "select 3 as earlier, 3 as latest",
        "found/large.sql": "from pair where latest > 1",
        "found/halve.sql": "select latest as earlier, latest / 2 as latest from pair",
        "found.sql": "select earlier from pair",
    }
    assert rows_of(gridlake.apply(toy(files), "a.txt"), "found") == {(1.5,)}


@pytest.mark.parametrize(("kind", "value"), [("decimal(3, 1)", 1.25), ("integer[]", [1, 1.5])])
def test_an_option_is_never_rounded(kind, value):
    files = {"parameters.sql": f"create table parameters (wanted text, size {kind})"}
    with pytest.raises(gridlake.UsageError, match="size must be"):
        gridlake.apply(toy(files), "a.txt", size=value)


def test_with_no_run_the_lake_has_the_definition_that_it_was_last_given():
    for summary in ("select 1 as a", "select 1 as b", "select 1 as a"):
        gridlake.batch(toy({"summary.sql": summary}), "none/*.txt")
    assert query("select a from toy.summary") == []


def test_a_change_to_a_loop_s_steps_alone_is_a_reason_to_run():
    queries = {"found/a.sql": "select 1 as row", "found.sql": "from one"}
    for steps in ("['one = a']", "['one = a', 'two = a']", "['two = a', 'one = a']"):
        folder = toy(queries | {"found.toml": f"steps = {steps}"})
        assert gridlake.apply(folder, "a.txt").status == "ok"


@pytest.mark.slow
def test_the_time_limit_is_for_all_of_an_input_s_steps():
    files = {}
    for name in ("one", "two"):
        files[f"{name}.sql"] = f"create table {name} (row integer)"
        files[f"{name}.py"] = (
            f"import time\ndef {name}(cells):\n time.sleep(0.6)\n return cells.select('row')"
        )
    with pytest.raises(gridlake.GridlakeError, match="had taken 1 s"):
        gridlake.apply(toy(files), "a.txt", timeout=1)


@pytest.mark.parametrize("name", ["summary.PY", "summary.TOML"])
def test_a_suffix_in_capitals_is_not_passed_over(name):
    write("own/summary.sql", "select count(*) as n from cells")
    write(f"own/{name}", "")
    assert "end its name in ." in cli("apply", "own", write("a.txt", "ab\n"), code=2).stderr
