"""An export belongs to the lake that wrote it, and holds nothing but current rows."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest
from support import ROOT, cli, contents, project, webhook, write

import gridlake
from gridlake.lake.store import Lake
from gridlake.project.definition import Export, Project
from gridlake.project.exports import keep_current

LAYOUTS = pytest.mark.parametrize("layout", ["single", "by_input"])


def exporting(layout="single", tables=("peel.summary", "peel.rounds"), more=""):
    export = f'{more}\n[export]\nto = "out"\nlayout = "{layout}"\ntables = {list(tables)}\n'
    project(grids={"a": "@@\n", "b": "@\n"}, more=export)
    edit("settle = 0", 'settle = 0\non_missing = "retire"')


def edit(old, new):
    write("gridlake.toml", Path("gridlake.toml").read_text().replace(old, new))


def removed(folder="out"):
    found = Path(folder, "peel").glob("summary*")
    return sorted(pl.concat(map(pl.read_parquet, found))["removed"])


@pytest.fixture
def hook():
    with webhook() as (port, messages):
        yield f'notify = "json://127.0.0.1:{port}"', messages


def test_another_lake_exports_nothing_and_alerts_nobody(hook):
    notify, messages = hook
    exporting(more=notify)
    cli("run")
    before = contents("out")
    write("inbox/bad.txt", "x\n")
    assert "there is no export and no alert" in cli("run", "--lake", "other", code=1).stderr
    assert (contents("out"), messages) == (before, [])
    cli("run", "--lake", "lake", code=1)
    assert len(messages) == 1


@pytest.mark.sweep
@LAYOUTS
@pytest.mark.parametrize("is_a_copy", [False, True])
def test_the_environment_s_lake_is_refused_there(layout, is_a_copy, hook, monkeypatch):
    notify, messages = hook
    exporting(layout, more=notify)
    edit('lake = "lake"', "")
    monkeypatch.setenv("GRIDLAKE_LAKE", "real")
    cli("run")
    before = contents("out")
    if is_a_copy:
        shutil.copytree("real", "other")
    monkeypatch.setenv("GRIDLAKE_LAKE", "other")
    write("inbox/c.txt", "@@@\n")
    for command in (["run"], ["export", "out", "peel.cells"]):
        assert "another lake, which wrote peel/" in cli(*command, code=1).stderr
    assert contents("out") == before
    assert [message["title"] for message in messages] == ["gridlake: export failing"]

    shutil.rmtree("out")
    cli("run")
    assert removed() == [1, 2, 3]
    monkeypatch.setenv("GRIDLAKE_LAKE", "real")
    assert "To take it over" in cli("run", code=1).stderr


def test_a_lake_keeps_its_export_when_it_moves_and_when_the_project_is_copied(monkeypatch):
    exporting("by_input")
    cli("run")
    os.rename("lake", "data")
    edit('"lake"', '"data"')
    cli("run")
    shutil.copytree(".", "copy", ignore=shutil.ignore_patterns("copy"))
    monkeypatch.chdir("copy")
    assert "exported" not in cli("run").stdout
    assert removed() == [1, 2]


def test_a_file_in_the_way_is_left_alone():
    exporting()
    Path("out/peel").mkdir(parents=True)
    pl.DataFrame({"mine": [1]}).write_parquet("out/peel/rounds.parquet")
    assert "rounds.parquet is in the way" in cli("run", code=1).stderr
    shutil.copytree("out", "once")
    assert "rounds.parquet is in the way" in cli("export", "once", "peel.rounds", code=1).stderr
    assert (pl.read_parquet("out/peel/rounds.parquet").columns, removed()) == (["mine"], [1, 2])


@pytest.mark.sweep
@LAYOUTS
def test_files_of_retired_inputs_and_dropped_tables_go_even_if_the_record_is_lost(layout):
    exporting(layout)
    cli("run")
    copy = shutil.copy(next(Path("out").rglob("*.parquet")), "out/peel/my copy.parquet")
    shutil.rmtree("lake/.exports")
    Path("inbox/a.txt").unlink()
    edit(", 'peel.rounds'", "")
    cli("run")
    assert removed() == [1]
    assert (list(Path("out/peel").glob("rounds*")), Path(copy).exists()) == ([], True)
    cli("status")


def users_parquet(path):
    pl.DataFrame({"mine": [1]}).write_parquet(path)


def users_text(path):
    write(path, "mine\n1\n")


@pytest.mark.sweep
@LAYOUTS
@pytest.mark.parametrize("overwrite", [users_parquet, users_text])
def test_a_file_of_the_user_s_in_a_dropped_table_s_place_is_not_deleted(layout, overwrite):
    exporting(layout)
    cli("run")
    file = next(path for path in Path("out").rglob("*.parquet") if "rounds" in str(path))
    overwrite(file)
    mine = file.read_bytes()
    edit(", 'peel.rounds'", "")
    for _ in range(2):
        cli("run")
        assert file.read_bytes() == mine


def test_an_unreadable_file_is_repaired_and_an_intact_one_of_the_user_s_is_not():
    exporting()
    cli("run")
    users_parquet("out/peel/rounds.parquet")
    os.truncate("out/peel/summary.parquet", 100)
    assert "rounds.parquet is in the way" in cli("run", code=1).stderr
    assert (pl.read_parquet("out/peel/rounds.parquet").columns, removed()) == (["mine"], [1, 2])


def test_an_unreadable_file_of_a_retired_input_fails_its_table():
    exporting("by_input")
    cli("run")
    for file in Path("out/peel/summary").iterdir():
        users_text(file)
    Path("inbox/a.txt").unlink()
    assert "is in the way" in cli("run", code=1).stderr
    assert len(os.listdir("out/peel/summary")) == 2


def test_a_new_layout_replaces_the_old():
    exporting("by_input")
    cli("run")
    edit("by_input", "single")
    cli("run")
    assert sorted(os.listdir("out/peel")) == ["rounds.parquet", "summary.parquet"]


def test_two_flows_of_one_lake_keep_each_other_s_tables():
    gridlake.peel(write("a.txt", "@\n"))
    lake = Lake.open(None)
    for table in ("rounds", "summary"):
        keep_current(lake, Project(lake.root, [], export=Export("out", [table]), flow=table))
    assert sorted(os.listdir("out/peel")) == ["rounds.parquet", "summary.parquet"]


@pytest.mark.slow
def test_the_unsigned_export_of_a_released_lake_is_its_own_and_no_other_s():
    shutil.copytree(ROOT / "tests/lake/released/format-3", ".", dirs_exist_ok=True)
    before, real = contents("out"), Path("lake").rename("real")
    assert "is in the way" in cli("run", code=1).stderr
    assert contents("out") == before
    shutil.rmtree("lake")
    real.rename("lake")
    Path("inbox/a.txt").unlink()
    cli("run")
    assert removed() == [5]
    assert pl.read_parquet("out/models/total").rows() == [("store", 5)]
    cli("status")


@pytest.mark.slow
@pytest.mark.parametrize("has_moved", [False, True])
def test_an_export_that_is_signed_with_the_plain_path_is_its_lake_s_and_no_copy_s(has_moved):
    shutil.copytree(ROOT / "tests/lake/released/format-4", ".", dirs_exist_ok=True)
    shutil.copytree("lake", "copy")
    edit('lake = "lake"', 'lake = "copy"')
    assert "another lake" in cli("run", code=1).stderr
    lake = Path("lake").rename("moved") if has_moved else "lake"
    edit('lake = "copy"', f'lake = "{lake}"')
    assert "exported" in cli("run").stdout


@pytest.mark.xdist_group("buckets")
def test_a_bucket_does_not_learn_the_lake_s_path_and_yet_knows_it_from_a_copy(bucket):
    gridlake.peel(write("a.txt", "@\n"), lake="private")
    export = "export", f"{bucket.url}/out", "peel.summary", "--lake"
    cli(*export, "private")
    assert b"private" not in bucket.read("out/peel/summary.parquet")
    shutil.copytree("private", "copy")
    assert "another lake" in cli(*export, "copy", code=1).stderr
    os.rename("private", "moved")
    cli(*export, "moved")
    assert "another lake" in cli(*export, "copy", code=1).stderr


@pytest.mark.xdist_group("buckets")
def test_a_bucket_s_export_is_signed_too(bucket):
    exporting("by_input")
    edit('"out"', f'"{bucket.url}/out"')
    cli("run")
    shutil.rmtree("lake/.exports")
    Path("inbox/a.txt").unlink()
    cli("run")
    [key] = bucket.keys("out/peel/summary")
    bucket.store.delete(key)
    assert "is missing" in cli("status", code=1).stdout
    gridlake.peel("inbox/b.txt", lake="other")
    assert "another lake" in cli("export", f"{bucket.url}/out", "--lake", "other", code=1).stderr
