import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import (
    GRIDLAKE,
    ROOT,
    cli,
    decay_a_bit,
    project,
    running,
    wait_for_file,
    with_added_files,
    write,
)

import gridlake
from gridlake.base.disk import DRAFTS
from gridlake.lake.store import Lake
from gridlake.project.definition import Export, Project
from gridlake.project.exports import keep_current


def files():
    """Each file below out/, with what changes when it is replaced."""
    paths = (path for path in Path("out").rglob("*") if path.is_file())
    return {str(path): (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def update(*tables):
    done = keep_current(
        lake := Lake.open(None), Project(lake.root, [], export=Export("out", tables))
    )
    assert done.errors == {}
    return sorted(path.removeprefix("out/") for path in done.written)


def test_a_file_is_replaced_only_when_its_rows_may_have_changed():
    gridlake.peel(write("a.txt", "@@\n"))
    peel = [f"peel/{name}.parquet" for name in ("cells", "parameters", "removals", "summary")]
    assert update() == peel
    before = files()
    gridlake.peel("a.txt")
    assert (update(), files()) == ([], before)

    gridlake.regions("a.txt", store="sides")
    written = update()
    assert "regions/sides.parquet" in written
    assert not set(written) & {*peel, "regions/fences.parquet"}

    Path("out/peel/cells.parquet").unlink()
    write("out/peel/summary.parquet", "cut short")
    decay_a_bit(Path("out/peel/removals.parquet"))
    assert update() == ["peel/cells.parquet", "peel/removals.parquet", "peel/summary.parquet"]

    cli("forget", "a.txt")
    cli("prune")
    assert len(update()) == len(files())
    assert {pl.read_parquet(path).height for path in files()} == {0}


def test_run_exports_tables_and_models_and_a_failure_spoils_no_other():
    tables = '["peel.rounds", "models.total", "models.ratio", "runs"]'
    ratio = "select if(removed = 3, error('no threes'), removed) as n from peel.summary"
    models = {"total": "-- stored\nselect sum(removed) as n from peel.summary", "ratio": ratio}
    project(models, grids={"a": "@@\n"}, more=f'[export]\nto = "out"\ntables = {tables}')
    cli("run")
    before = files()
    assert "exported" not in cli("run").stdout
    assert files() == before
    assert (
        pl.read_parquet("out/runs.parquet")["parameters"].str.json_path_match("$.threshold")[0]
        == "4"
    )

    write("inbox/a.txt", "@@@\n")
    assert "cannot export models.ratio" in cli("run", code=1).stderr
    assert pl.read_parquet("out/models/total.parquet").item() == 3
    assert files().keys() == before.keys()

    write("models/ratio.sql", "select removed as n from peel.summary")
    cli("run")
    assert pl.read_parquet("out/models/ratio.parquet").item() == 3


@pytest.mark.slow
def test_a_changed_built_in_query_refreshes_the_export_and_the_stored_models():
    models = {"total": "-- stored\nselect sum(removed) as n from peel.rounds"}
    project(models, grids={"a": "@@\n"}, more='[export]\nto = "out"\ntables = ["rounds", "total"]')
    cli("run")
    rounds = (ROOT / "sql/peel/rounds.sql").read_text().replace("count(*)", "10 * count(*)")
    cli("run", env=with_added_files({"sql/peel/rounds.sql": rounds}))
    assert pl.read_parquet("out/peel/rounds.parquet")["removed"].item() == 20
    assert pl.read_parquet("out/models/total.parquet").item() == 20


@pytest.mark.slow
def test_a_killed_export_is_caught_up_and_its_draft_cleared():
    slow = "select removed from peel.summary, range(1e12::bigint) t(n) where md5(n::text) = ''"
    project({"slow": slow}, grids={"a": "@@\n"}, more='[export]\nto = "out"\ntables = ["slow"]')
    mine = write("out/models/.draft-of-mine", "")
    with running(GRIDLAKE, "run"):
        wait_for_file(f"out/models/{DRAFTS}")
    assert len(files()) == 2
    assert not Path("out/models/slow.parquet").exists()
    write("models/slow.sql", "select removed from peel.summary")
    cli("run")
    assert files().keys() == {str(mine), "out/models/slow.parquet"}


@pytest.mark.slow
def test_a_reader_never_sees_a_partial_or_missing_file():
    def run(rows):
        gridlake.regions(np.zeros((rows, 300), "u1"), name="grid")
        assert update("regions.cells") == ["regions/cells.parquet"]

    def poll():
        while not stop.is_set():
            try:
                seen.add(pl.read_parquet(Path("out/regions/cells.parquet").read_bytes()).height)
            except Exception as error:
                seen.add(repr(error))
            stop.wait(0.001)

    run(1)
    seen, stop = set(), threading.Event()
    (reader := threading.Thread(target=poll)).start()
    try:
        for rows in range(2, 14):
            run(rows)
    finally:
        stop.set()
        reader.join()
    assert seen <= {300 * rows for rows in range(1, 14)}
    assert len(seen) > 6


@pytest.mark.slow
def test_runs_with_few_and_with_many_values_share_a_file():
    counts = {"a.csv": 2, "b.csv": 300, "c.csv": 70_000}  # codes of 8, 16 and 32 bits
    for name, count in counts.items():
        column = "".join(f"{at},{at}\n" for at in range(count))
        gridlake.regions(write(name, column), header=False, row_labels=False)
    cli("export", "out", "regions.cells")
    cells = pl.read_parquet("out/regions/cells.parquet")
    assert dict(cells["input"].value_counts().rows()) == {
        name: 2 * count for name, count in counts.items()
    }
    assert cells["value"].equals(cells["row"].cast(pl.String))


def test_export_of_one_job():
    project({"total": "-- stored\nselect sum(removed) from peel.summary"})
    cli("run")
    gridlake.peel(write("b.txt", "@@\n"), job="other")
    gridlake.regions("b.txt")
    cli("export", "out", "--job", "other")
    assert not Path("out/regions").exists()
    assert pl.read_parquet("out/peel/summary.parquet")["job"].to_list() == ["other"]
    assert pl.read_parquet("out/models/total.parquet").item() == 2
    cli("export", "out", "runs", "inputs", "--job", "other")
    for table in ("runs", "inputs"):
        assert pl.read_parquet(f"out/{table}.parquet")["job"].to_list() == ["other"]
    assert update("peel.summary") == ["peel/summary.parquet"]  # which lacked the other jobs
    assert "did you mean 'other'" in cli("export", "out", "--job", "otter", code=2).stderr


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('to = "out"\ntables = ["peel.round"]', "did you mean 'peel.rounds'"),
        ('too = "out"', "unknown key 'too'"),
        ('to = "lake/out"', "inside the lake"),
        ('to = "ftp://bucket/out"', "local or mounted"),
        ('to = "out"\nlayout = "hive"', "one of single, by_input"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(section, message):
    project(more=f"[export]\n{section}")
    assert message in cli("run", code=2).stderr
    assert not Path("lake").exists()


def test_a_failing_model_fails_export_and_a_deleted_one_s_file_goes():
    project({"one": "select 1", "two": "select 2"}, more='export = {to="out", tables=["models"]}')
    cli("run")
    write("models/one.sql", "from nope")
    write("models/never.sql", "from nope")
    cli("run", code=1)
    errors = cli("export", "elsewhere", "models", code=1).stderr
    assert "models.one was exported out of date" in errors
    assert "cannot export models.never" in errors
    cli("export", "elsewhere", "models.two")

    assert Path("out/models/one.parquet").exists()
    for name in ("one", "never"):
        Path(f"models/{name}.sql").unlink()
    assert cli("run").stderr == ""
    assert list(files()) == ["out/models/two.parquet"]
