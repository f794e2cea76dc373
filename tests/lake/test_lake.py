import json
import os
import re
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import CASES, RELEASED, WORKED_EXAMPLE, cli, contents, query, write

import gridlake
from gridlake.lake import records
from gridlake.lake.store import Lake
from gridlake.spec import builtin

ALL_TABLES = builtin.tables_by_full_name(builtin.pipelines().values())
CURRENT = "select input, removed from peel.summary order by all"


def test_a_second_input_adds_rows_and_a_changed_one_replaces_its_own():
    gridlake.peel(write("a/grid.txt", WORKED_EXAMPLE))
    gridlake.peel(write("b/grid.txt", "@@\n"))
    assert query(CURRENT) == [("a/grid.txt", 43), ("b/grid.txt", 2)]
    gridlake.peel(write("b/grid.txt", "@@@\n"))
    assert query(CURRENT) == [("a/grid.txt", 43), ("b/grid.txt", 3)]
    gridlake.peel(write("b/grid.txt", "@@\n"))
    assert query(CURRENT) == [("a/grid.txt", 43), ("b/grid.txt", 2)]
    assert query("select count(*) from peel.cells") == [(102,)]


def test_unchanged_goes_by_content_and_parameters():
    first = gridlake.peel(write("grid.txt", WORKED_EXAMPLE))
    Path("link.txt").symlink_to(write("grid.txt", WORKED_EXAMPLE))
    for path in ("grid.txt", "./lake/../grid.txt", "link.txt", Path("grid.txt").absolute()):
        again = gridlake.peel(path)
        assert (again.status, again.run_id, again.summary) == (
            "unchanged",
            first.run_id,
            first.summary,
        )
    for options in ({"force": True}, {"audit": True}, {"threshold": 3}, {"job": "other"}):
        assert gridlake.peel("grid.txt", **options).status == "ok"
    assert query("select job from peel.summary order by 1") == [("other",), ("peel",)]


def test_a_bad_input_leaves_earlier_results_and_is_recorded_once():
    gridlake.peel(write("grid.txt", WORKED_EXAMPLE))
    for content in ("@x\n", "@x\n", "@y\n"):
        [failure] = gridlake.batch("peel", write("grid.txt", content))
        assert failure.status == "failed"
    Path("grid.txt").unlink()
    with pytest.raises(gridlake.InputError, match=r"grid\.txt: no such file"):
        gridlake.peel("grid.txt")
    assert query(CURRENT) == [("grid.txt", 43)]
    assert [status for (status,) in query("select status from runs")] == ["ok", *["failed"] * 3]


def test_a_clock_that_was_put_back():
    run_id = records.new_run_id("job", "input", after="29991231T235959999999")
    assert run_id.startswith("30000101T000000000000-")


@pytest.fixture
def filled():
    gridlake.peel(CASES / "peel_worked_example.txt")
    for engine in ("polars", "sql"):
        gridlake.regions(CASES / "regions_nested.txt", engine=engine, job=engine)
        gridlake.bingo(CASES / "bingo_board_never_wins.txt", engine=engine, job=engine)
    gridlake.regions(CASES / "regions_notch.txt", band_rows=1)
    gridlake.windows(CASES / "regions_notch.txt", radius=2)
    gridlake.apply("paths", write("costs.txt", "12\n30\n"), sources=write("from.txt", "10\n00\n"))
    return Path("lake").absolute()


def test_plain_duckdb_and_plain_polars_read_the_lake(filled, monkeypatch):
    monkeypatch.chdir("/")
    with duckdb.connect(filled / "catalog.duckdb", read_only=True) as plain:
        assert plain.execute("select removed from peel.rounds limit 2").fetchall() == [(13,), (12,)]
        assert plain.execute("select schema_name from duckdb_tables()").fetchall() == [
            ("internal",)
        ]
        for name, table in ALL_TABLES.items():
            found = [
                (row[0], row[1].lower()) for row in plain.execute(f"describe {name}").fetchall()
            ]
            assert found == [(column.name, column.type) for column in table.columns]
            if table.stored:
                stored = pl.read_parquet(filled / table.schema / "*" / table.name / "*.parquet")
                assert set(stored.rows()) == set(plain.execute(f"from {name}").fetchall())
                assert stored.schema["run_id"] == pl.String


@pytest.mark.slow
def test_views_keep_runs_apart(filled):
    gridlake.peel(CASES / "peel_in_place.txt", neighbours=4, threshold=2)
    gridlake.bingo(CASES / "bingo_diagonal.txt", win="diagonals")
    lake = gridlake.connect()
    runs = lake.execute("select pipeline, list(run_id) from runs where job != 'sql' group by 1")
    for pipeline, ids in runs.fetchall():
        for table in builtin.pipelines()[pipeline].tables.values():
            together = lake.sql(f"from {table.full_name}").pl()
            for run_id in ids:
                alone = gridlake.Result("", "", "", "", "ok", filled / pipeline / run_id, None)
                found, expected = together.filter(run_id=run_id), alone.table(table.name).collect()
                assert_frame_equal(found, expected, check_row_order=False)


def rounded(rows):
    """A sum of decimals may differ in its last digits, with the order of its terms."""
    shown = (str(tuple(row)) for row in rows)
    return sorted(
        re.sub(r"\d+\.\d+(e-\d+)?", lambda n: f"{float(n[0]):.11g}", row) for row in shown
    )


def test_the_tables_of_a_pipeline_that_never_ran_are_empty():
    gridlake.peel(write("grid.txt", "@\n"))
    assert query("select run_id, facing, length from regions.sides") == []


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("harm", ["missing", "garbage", "cut", "stale", "stray log"])
def test_the_catalog_is_rebuilt(harm):
    catalog = Path("lake/catalog.duckdb")
    gridlake.peel(write("grid.txt", "@\n"))
    old = catalog.read_bytes()
    gridlake.peel(write("grid.txt", "@@\n"))
    catalog.unlink()
    if harm != "missing":
        catalog.write_bytes({"garbage": b"junk" * 9999, "cut": old[:13000]}.get(harm, old))
    if harm == "stray log":
        write("lake/catalog.duckdb.wal", "junk")
    assert query(CURRENT) == [("grid.txt", 2)]
    with duckdb.connect(catalog, read_only=True) as plain:
        assert plain.execute(CURRENT).fetchall() == [("grid.txt", 2)]


def test_a_newer_format_is_refused():
    gridlake.peel(write("grid.txt", "@\n"))
    write("lake/lake.json", '{"format_version": 6}')
    before = contents("lake")
    for command in (["sql", "from runs"], ["peel", "grid.txt"], ["verify"], ["prune"]):
        assert "lake format 6, which is newer" in cli(*command, code=1).stderr
    assert contents("lake") == before


@pytest.mark.parametrize(
    "arguments",
    [
        ["peel", "grid.txt", "--lake", "s3://bucket/lake"],
        ["sql", "from runs", "--lake", "file:///lake"],
        ["peel", "ftp://bucket/*.txt"],
        ["export", "abfss://box/out"],
        ["run", "lake.toml"],
        ["run", "inputs.toml"],
    ],
)
def test_a_url_is_no_folder(arguments):
    write("grid.txt", "@\n")
    write("lake.toml", 'lake = "s3://b/lake"\n[jobs.a]\npipeline = "peel"\ninputs = "grid.txt"')
    write("inputs.toml", '[jobs.a]\npipeline = "peel"\ninputs = "hdfs://b/grid.txt"')
    before = contents(".")
    assert "must be a local or mounted path" in cli(*arguments, code=2).stderr
    assert contents(".") == before


def test_a_folder_that_is_no_lake_is_left_as_it_is():
    write("other/peel/notes.txt", "mine")
    before = contents("other")
    for command in (["prune"], ["verify"], ["status"], ["forget", "x"], ["export", "out"]):
        assert "there is no lake" in cli(*command, "--lake", "other", code=1).stderr
    assert contents("other") == before


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name", ["a b", 'it\'s "so"', "p[1]", "k=5", "größe 森", "a*?{x}%20", "a\\b", "a\\b[1]"]
)
def test_odd_paths_and_a_move(name):
    gridlake.peel(write("p1/grid.txt", "@\n"), lake="p1/lake")
    source = write(f"{name}/{name}.txt", WORKED_EXAMPLE)
    for engine in ("sql", "polars"):
        result = gridlake.peel(source, lake=f"{name}/lake", engine=engine, force=True, audit=True)
    assert result.table("removals").collect().shape == (43, 6)
    assert result.table("rounds").collect()["input"][0] == f"{name}.txt"
    assert query("select count(*) from runs", f"{name}/lake") == [(2,)]
    Path(name).rename(moved := f"moved {name}")
    assert query(CURRENT, f"{moved}/lake") == [(f"{name}.txt", 43)]
    [again] = gridlake.batch("peel", f"{moved}/*.txt", lake=f"{moved}/lake")
    assert again.status == "unchanged"


@pytest.mark.parametrize("job", ["../out", "/tmp/out", "..", "", "a\nb"])
def test_a_job_name_cannot_be_a_path(job):
    with pytest.raises(gridlake.UsageError, match="job must be a name"):
        gridlake.peel(write("grid.txt", "@\n"), job=job)


def test_prune_keeps_current_runs():
    for content in ("@\n", "@@\n", "x\n", "@@@\n", "@@@@\n", "y\n"):
        gridlake.batch("peel", [write("grid.txt", content), write("bad.txt", "z\n")])
    assert cli("prune", "--keep", "1").stdout == "dropped 3 runs\n"
    assert cli("prune").stdout == "dropped 1 run\n"
    assert query("select input, status from runs order by all") == [
        ("bad.txt", "failed"),
        ("grid.txt", "failed"),
        ("grid.txt", "ok"),
    ]
    assert query(CURRENT) == [("grid.txt", 4)]


def test_prune_keeps_as_many_ended_runs_as_it_is_told_to():
    for content in ("@\n", "@@\n", "@@@\n"):
        gridlake.peel(write("grid.txt", content))
    dropped = [cli("prune", "--keep", keep).stdout for keep in (3, 2, 1)]
    assert dropped == ["dropped 0 runs\n", "dropped 0 runs\n", "dropped 1 run\n"]


def test_only_abandoned_work_is_cleared():
    lake = Lake.create("lake")
    write(f"lake/.work/gridlake-{'0' * 24}/run/part.parquet", "")
    with lake.workspace() as live:
        gridlake.peel(write("grid.txt", "@\n"))
        assert list(Path("lake/.work").absolute().iterdir()) == [live]


def test_a_folder_keeps_its_own_files_when_it_becomes_a_lake():
    own = [".work/notes/plan.txt", ".work/tmpab12cd34/owner", ".work/todo", "peel/old/notes.txt"]
    for name in own:
        write(f"proj/{name}", "mine")
    for content in ("@\n", "@@\n"):
        gridlake.peel(write("grid.txt", content), lake="proj")
    cli("prune", "--lake", "proj")
    assert [Path("proj", name).read_text() for name in own] == ["mine"] * len(own)
    assert os.listdir("proj/.work/notes") == ["plan.txt"]


@pytest.mark.parametrize("name", ["lake.json", "catalog.duckdb", ".prefect/prefect.db"])
def test_a_folder_whose_files_would_be_overwritten_does_not_become_a_lake(name):
    own = write(f"proj/{name}", "mine")
    with pytest.raises(gridlake.LakeError, match="would overwrite"):
        gridlake.peel(write("grid.txt", "@\n"), lake="proj")
    assert [path for path in Path("proj").rglob("*") if path.is_file()] == [own]
    assert own.read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("project", RELEASED, ids=lambda path: path.name)
def test_released_lakes_open_whole(project):
    """Never regenerate these: each stands for the lakes that users already have."""
    shutil.copytree(project, "project")
    with gridlake.connect("project/lake") as lake:
        for name, rows in json.loads((project / "tables.json").read_text()).items():
            columns = ", ".join(f"{column}::varchar" for column in rows[0])
            found = lake.execute(f"select {columns} from {name}").fetchall()
            assert rounded(found) == rounded(rows[1:]), name
    statuses = [gridlake.peel("project/grid.txt", lake="project/lake").status for _ in range(2)]
    assert statuses == ["ok", "unchanged"]  # each release so far has had its readers corrected
    gridlake.regions("project/grid.txt", lake="project/lake")
    assert query("select count(distinct run_id) from regions.sides", "project/lake") == [(3,)]
    assert json.loads(Path("project/lake/lake.json").read_text())["format_version"] == 5

    cli("forget", "project/grid.txt", "--job", "peel", "--lake", "project/lake")
    assert query("from peel.cells where input = 'grid.txt'", "project/lake") == []
    for command in ("verify", "prune", "verify"):
        cli(command, "--lake", "project/lake")
    assert query("select count(distinct run_id) from regions.sides", "project/lake") == [(3,)]
