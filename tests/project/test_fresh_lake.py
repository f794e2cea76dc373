"""A project gives what a new lake would, or else its export stays and `status` says why."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import polars as pl
import pytest
from support import ROOT, cli, contents, query, records, webhook, write

import gridlake
from gridlake.flows.executor import Executor
from gridlake.flows.prefect import parameters
from gridlake.flows.project import run_project
from gridlake.project import config

CONFIG = """
lake = "lake"
models = "models"
export = { to = "out", tables = ["peel.summary", "toy.summary", "models"] }

[jobs.rolls]
pipeline = "peel"
inputs = ["inbox"]
settle = 0

[jobs.marks]
pipeline = "toy"
inputs = ["inbox"]
settle = 0
"""
SUMMARY = "select count(*) as cells from cells"
FOLLOWER = '\n[jobs.after]\npipeline = "regions"\nafter = ["marks"]\nmodel = "grid"\n'


def edit(old, new, path="gridlake.toml"):
    assert old in Path(path).read_text()
    write(path, Path(path).read_text().replace(old, new))


def on_missing(policy):
    edit("settle = 0", f'settle = 0\non_missing = "{policy}"')


def exported(table, column):
    return dict(pl.read_parquet(f"out/{table}.parquet").select("input", column).rows())


def waits(cause, *flags):
    """Check that a run leaves the export as it is, and that both it and `status` say why."""
    before = contents("out")
    ran, status = cli("run", *flags, code=1), cli("status", code=1)
    assert contents("out") == before
    assert "the export waits" in ran.stderr
    assert cause in ran.stderr and cause in status.stdout + status.stderr


@pytest.fixture(autouse=True)
def project():
    write("gridlake.toml", CONFIG)
    write("inbox/a.txt", "@@\n")
    write("inbox/b.txt", "@@@\n")
    write("toy/summary.sql", SUMMARY)
    write("toy/by_row.sql", "-- keeps runs apart\nselect run_id, row from cells group by all")
    write("models/sizes.sql", "select input, cells from toy.summary join toy.by_row using (input)")


SIZES = {"inbox/a.txt": 2, "inbox/b.txt": 3}


@pytest.mark.sweep
@pytest.mark.parametrize("edited", ["select count(*) as n from cells", "select 'x' as other"])
def test_a_one_off_run_changes_no_definition_of_the_project(edited):
    cli("run")
    write("toy/summary.sql", edited)
    cli("apply", "toy", write("trial.txt", "@\n"))
    assert query(f"select count({edited.split()[3]}) from toy.summary") == [(1,)]
    write("toy/summary.sql", SUMMARY)
    cli("status")
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        assert dict(plain.sql("from models.sizes").fetchall()) == SIZES
    shutil.rmtree("out")
    cli("run")
    assert exported("toy/summary", "cells") == exported("models/sizes", "cells") == SIZES


def test_a_one_off_run_leaves_the_exit_code_of_status(monkeypatch):
    write("models/time.sql", "-- stored\nselect now()::varchar as time")
    cli("run")
    cli("peel", write("bad.txt", "x\n"), code=1)
    assert "from the export of gridlake.toml" in cli("export", "out", code=2).stderr
    cli("export", "out", "peel.cells")
    assert "bad.txt" in cli("status").stdout
    cli("status", "--job", "peel", code=1)
    monkeypatch.chdir("inbox")
    cli("status", "--lake", "../lake", code=1)


def test_a_job_must_say_what_to_do_with_a_file_that_has_gone():
    cli("run")
    shutil.copy("inbox/a.txt", "inbox/c.txt")
    os.unlink("inbox/a.txt")
    assert records("run", "--dry-run", code=1)[0]["action"] == "fail"
    waits('on_missing = "retire" to take them out of the tables, or on_missing = "keep"')
    on_missing("retire")
    cli("run")
    assert exported("peel/summary", "removed") == {"inbox/b.txt": 3, "inbox/c.txt": 2}


@pytest.mark.slow
def test_a_file_that_is_moved_to_a_name_that_fails_a_check_empties_no_export():
    write("named.sql", "from peel.summary where input like '%bad%'")
    edit('pipeline = "peel"', 'pipeline = "peel"\nchecks = "named.sql"')
    cli("run")
    os.rename("inbox/a.txt", "inbox/bad.txt")
    waits("the check named failed")


@pytest.mark.slow
def test_a_bad_file_holds_the_export_only_if_it_has_older_rows():
    write("inbox/new.txt", "x\n")
    cli("run", code=1)
    assert exported("peel/summary", "removed") == SIZES
    write("inbox/a.txt", "x\n")
    write("inbox/b.txt", "@\n")
    waits("inbox/a.txt: line 1")


def test_kept_inputs_follow_their_options_and_their_pipeline():
    on_missing("keep")
    cli("run")
    os.unlink("inbox/a.txt")
    assert [line["input"] for line in records("run")] == ["inbox/b.txt"] * 2
    edit('pipeline = "peel"', 'pipeline = "peel"\nthreshold = 1')
    write("toy/summary.sql", "select 10 * count(*) as cells from cells")
    would = [(line["input"], line["action"]) for line in records("run", "--dry-run")[:2]]
    assert sorted(would) == [("inbox/a.txt", "run"), ("inbox/b.txt", "run")]
    cli("run")
    assert exported("peel/summary", "removed") == dict.fromkeys(SIZES, 0)
    assert exported("toy/summary", "cells") == {"inbox/a.txt": 20, "inbox/b.txt": 30}
    assert query("select distinct state from inputs where input = 'inbox/a.txt'") == [("missing",)]
    assert [line["status"] for line in records("run", "--force")] == ["ok"] * 4

    edit("threshold = 1", 'nodata = "."')
    waits("cannot read them again with the new nodata")
    write("inbox/a.txt", "@@\n")
    cli("run")
    cli("status")


@pytest.mark.slow
def test_a_new_check_sees_a_kept_input():
    on_missing("keep")
    cli("run")
    os.unlink("inbox/a.txt")
    write("few.sql", "from peel.summary where removed < 3")
    edit('pipeline = "peel"', 'pipeline = "peel"\nchecks = "few.sql"')
    for _ in range(2):
        waits("inbox/a.txt: the check few failed")
    cli("forget", "inbox/a.txt")
    cli("run")


@pytest.mark.slow
def test_the_export_waits_for_a_job_that_is_new_renamed_or_changed():
    cli("run")
    edit("jobs.marks", "jobs.renamed")
    waits("it has yet to run", "--job", "rolls")
    cli("run", "--job", "renamed")
    assert exported("toy/summary", "job") == dict.fromkeys(SIZES, "renamed")
    cli("forget", "--job", "marks")
    cli("status")
    write("toy/summary.sql", "select 7::bigint as cells")
    waits("it has changed since it last ran", "--job", "rolls")


def test_the_export_does_not_wait_for_a_job_that_it_does_not_read():
    write("gridlake.toml", CONFIG + '[jobs.apart]\npipeline = "regions"\ninputs = "inbox"\n')
    cli("run", "--job", "rolls", "--job", "marks")
    assert exported("peel/summary", "removed") == SIZES


@pytest.mark.slow
@pytest.mark.parametrize("change", [("jobs.rolls", "jobs.renamed"), ('"peel"', '"regions"')])
def test_a_job_that_has_left_with_kept_inputs_holds_the_export_until_it_is_forgotten(change):
    on_missing("keep")
    with webhook() as (port, messages):
        edit("export =", f'notify = "json://127.0.0.1:{port}"\nexport =')
        cli("run")
        os.unlink("inbox/a.txt")
        edit(*change)
        waits(
            "`gridlake forget --job rolls --pipeline peel`, or bring it back for its 1 kept input"
        )
        cli("forget", "--job", "rolls", "--pipeline", "peel")
        cli("run")
    cli("status")
    assert [message["type"] for message in messages] == ["failure", "success"]


def test_a_failed_model_holds_the_export_and_loses_no_file():
    cli("run")
    Path("lake/_models/index.json").unlink()  # with its last good form
    write("models/sizes.sql", "from nope")
    write("inbox/b.txt", "@\n")
    waits("unknown table 'nope'")
    assert exported("models/sizes", "cells") == SIZES


@pytest.mark.slow
def test_a_flow_s_export_does_not_wait_and_yet_keeps_a_failed_model_s_file():
    of_a_flow = replace(config.load(Path("gridlake.toml")), config=None, config_jobs={}, flow="f")
    run_project(of_a_flow, Executor())
    Path("lake/_models/index.json").unlink()
    write("models/sizes.sql", "from nope")
    write("inbox/b.txt", "@\n")
    run_project(of_a_flow, Executor())
    assert exported("peel/summary", "occupied")["inbox/b.txt"] == 1
    assert exported("models/sizes", "cells") == SIZES


def test_models_and_stored_views_go_when_the_config_drops_them():
    edit(', tables = ["peel.summary", "toy.summary", "models"]', "")
    cli("run", "--store", "rounds", "--job", "rolls", code=1)
    edit('pipeline = "peel"', 'pipeline = "peel"\nstore = "rounds"')
    cli("run")
    assert Path("out/peel/rounds.parquet").exists()
    edit('store = "rounds"', "")
    edit('models = "models"', "")
    cli("run")
    assert not Path("out/peel/rounds.parquet").exists()
    assert "unknown table" in cli("tables", "models.sizes", code=2).stderr


@pytest.mark.parametrize("rows", ["peel.cells", "models.inner", "regions.transitions('a', 'b')"])
def test_a_follower_s_model_reads_only_the_pipelines_that_it_follows(rows):
    write("gridlake.toml", CONFIG + FOLLOWER)
    write("models/inner.sql", "from peel.cells")
    write("models/grid.sql", f"from toy.cells where exists (from {rows})")
    assert "which no job in its key 'after' runs" in cli("run", code=2).stderr


@pytest.mark.slow
def test_a_follower_whose_model_has_changed_must_run():
    write("gridlake.toml", CONFIG.replace('"models"]', '"regions.summary"]') + FOLLOWER)
    write("models/inner.sql", "from toy.cells")
    write("models/grid.sql", "from inner_cells")
    os.rename("models/inner.sql", "models/inner_cells.sql")
    cli("run")
    write("models/inner_cells.sql", "from toy.cells where col = 0")
    waits("it has changed since it last ran", "--job", "rolls")


@pytest.mark.slow
@pytest.mark.parametrize("lake", ["data/lake", "../lakes/one"])
def test_an_input_has_one_name_in_a_copy_and_in_a_trial(lake, monkeypatch):
    on_missing("keep")
    edit('"lake"', f'"{lake}"')
    edit('inputs = ["inbox"]', 'inputs = ["inbox", "../common/*.txt"]')
    own = os.listdir()
    write("first/common/c.txt", "@\n")
    for name in own:
        shutil.move(name, write("first/project/.keep", "").parent)
    monkeypatch.chdir("first/project")
    cli("run")
    cli("run", "--trial", "--lake", ".tmp/try")
    cli("diff", "peel.summary", "--against", ".tmp/try")

    monkeypatch.chdir("../..")
    shutil.copytree("first", "deeper/second")
    monkeypatch.chdir("deeper/second/project")
    assert {line["status"] for line in records("run")} == {"unchanged"}
    assert exported("peel/summary", "removed") == SIZES | {"../common/c.txt": 1}
    write("toy/summary.sql", "select 1.5 as cells")
    cli("run")
    cli("status")
    assert "retired 2 inputs" in cli("forget", Path("inbox/a.txt").absolute()).stdout


@pytest.mark.slow
def test_a_file_that_the_config_spells_anew_counts_once():
    on_missing("keep")
    cli("run")
    Path("link").symlink_to("inbox")
    for pattern in ("link", Path("inbox").absolute()):
        write("gridlake.toml", CONFIG.replace('"inbox"', f'"{pattern}"'))
        on_missing("keep")
        cli("run")
        assert exported("peel/summary", "removed") == {f"{pattern}/a.txt": 2, f"{pattern}/b.txt": 3}


@pytest.mark.slow
@pytest.mark.parametrize("release", ["format-4", "nested-format-4"])
def test_a_released_project_counts_each_input_once_and_its_kept_one_follows(release, monkeypatch):
    shutil.copytree(ROOT / "tests/lake/released" / release, "old")
    monkeypatch.chdir("old")
    assert len(query("from models.both", None)) == 3
    edit('pipeline = "peel"', 'pipeline = "peel"\nthreshold = 1')
    for _ in range(2):
        cli("run")
        removed = exported("peel/summary", "removed")
        assert sorted((Path(name).name, cells) for name, cells in removed.items()) == [
            ("a.txt", 0),
            ("b.txt", 0),
            ("gone.txt", 2),
        ]
    assert len(exported("models/both", "found")) == 3
    cli("status")
    write("inbox/gone.txt", "@\n")
    cli("run")
    assert exported("marks/summary", "found") == {
        "inbox/a.txt": 2,
        "inbox/b.txt": 5,
        "inbox/gone.txt": 1,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text"), [("summary.sql", "selec 1"), ("summary.py", "import no\ndef summary(): ...")]
)
def test_a_broken_pipeline_fails_its_own_jobs_and_their_followers(file, text):
    write("gridlake.toml", CONFIG + FOLLOWER)
    write("models/grid.sql", "from toy.cells")
    cli("run")
    write(f"toy/{file}", text)
    write("inbox/a.txt", "@\n")
    waits(file)
    assert query("select removed from peel.summary order by 1") == [(1,), (3,)]
    assert dict(query("select name, state from health where kind = 'job'")) == {
        "rolls": "ok",
        "marks": "failing",
        "after": "failing",
    }
    assert file in cli("run", "--job", "marks", code=2).stderr
    Path(f"toy/{file}").unlink()
    write("toy/summary.sql", SUMMARY)
    cli("run")
    cli("status")


def test_a_tick_runs_although_a_file_of_another_job_has_gone_bad(monkeypatch):
    write("classes.csv", "value,class\n@,roll\n")
    edit('pipeline = "toy"', 'pipeline = "toy"\nclasses = "classes.csv"')
    cli("run", "--job", "marks", code=1)
    served = config.load(Path("gridlake.toml"))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    parameters.keep_as_last_good(Path("gridlake.toml").read_bytes())
    write("classes.csv", "nonsense")
    deployed = parameters.deployed_parameters(served, served.config_jobs["rolls"])
    given = {name: deployed[name] for name in ("inputs", "lake", "job", "settings")}
    tick = parameters.project_of_tick("peel", deployed["config"], given, Executor().observer)
    result = run_project(tick, Executor())
    assert ([outcome.status for outcome in result.outcomes], result.errors) == (["ok"] * 2, [])


@pytest.mark.slow
def test_the_config_s_timeout_ends_a_loop_without_an_end():
    write("toy/summary.toml", "steps = [{ while = 'ever', do = ['ever'] }]")
    write("toy/summary/ever.sql", "select 1")
    edit("export =", "timeout = 0.5\nexport =")
    assert "it was still at work" in cli("run", code=1).stderr
    assert "it was still at work" in cli("status", code=1).stdout


def test_a_column_of_another_type_is_never_read_as_another_value():
    write("toy/summary.sql", "select count(*) / 2 as cells from cells")
    gridlake.batch("toy", "inbox", job="once")
    write("toy/summary.sql", SUMMARY)
    cli("run")
    assert exported("toy/summary", "cells") == SIZES
    assert query("select cells from toy.summary where job = 'once' and input like '%a.txt'") == [
        (1,)
    ]
    refused = cli("sql", "from toy.summary", code=1).stderr
    assert "toy.summary.cells is now bigint, which does not hold the double" in refused
    assert "once: inbox/b.txt" in refused


def test_a_damaged_run_still_guards_the_types_of_its_pipeline():
    write("toy/summary.sql", "select 1.4::double as cells")
    next(gridlake.apply("toy", "inbox/a.txt").path.glob("cells/*")).unlink()
    write("toy/summary.sql", "select 1 as cells")
    assert "is now integer" in cli("apply", "toy", "inbox/b.txt", code=2).stderr


@pytest.mark.slow
def test_runs_whose_definitions_are_lost_are_damaged_and_the_next_run_mends_them():
    cli("run")
    shutil.rmtree("lake/toy/.definitions")
    assert cli("verify", code=1).stderr.count("is missing or damaged. To mend that") >= 2
    cli("status", code=1)
    cli("run")
    cli("status")
    assert exported("toy/summary", "cells") == SIZES
