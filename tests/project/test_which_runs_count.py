"""Models, checks and the export count each input of the config's jobs once, and nothing else."""

import os
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest
from support import cli, project, query, write

import gridlake

MODELS = {
    "stored": "-- stored\nselect sum(removed) from peel.summary",
    "plain": "select sum(removed) from peel.summary",
    "spelt": """select sum(peel.summary.removed) /* é */ from"peel" . summary
        where summary.run_id in (select run_id from main.current_runs)""",
    "of_the_lake": "with runs as (from runs where is_current) select count(*) + 1 from runs",
    "of_a_view": "select sum(removed) + (select count(*) from regions.summary) from peel.rounds",
}
MORE = 'checks = ["tests"]\nexport = { to = "out", tables = ["peel.summary", "models"] }\n'


def totals():
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        found = {plain.sql(f"from models.{name}").fetchall()[0][0] for name in MODELS}
    found |= {pl.read_parquet(f"out/models/{name}.parquet").item() for name in MODELS}
    return found | {pl.read_parquet("out/peel/summary.parquet")["removed"].sum()}


@pytest.mark.sweep
@pytest.mark.parametrize("job", ["store", "peel"])
def test_a_one_off_run_stays_in_the_pipeline_s_tables(job):
    write("tests/one.sql", "from peel.summary where removed != 2")
    project(MODELS, grids={"a": "@@\n"}, more=MORE, job=job)
    cli("run")
    gridlake.peel(write("trial.txt", "@@@@@\n"))
    cli("regions", "trial.txt")
    cli("peel", write("bad.txt", "x"), "--job", "bad", code=1)
    assert query("select name from health where state != 'ok'") == [("bad",)]
    assert "exported" not in cli("run").stdout
    shutil.rmtree("out")
    cli("run")
    assert totals() == {2}
    assert query("select sum(removed) from peel.summary") == [(7,)]
    [(run,)] = query("select run_id from peel.summary where removed = 5")
    assert gridlake.connect(run=run).sql("from models.plain").fetchall() == [(5,)]


def test_a_job_that_has_left_the_config_no_longer_counts():
    other = '[jobs.other]\npipeline = "regions"\ninputs = "inbox"\nsettle = 0\n'
    project({"jobs": "select count(*) from current_runs"}, more=f'export.to = "out"\n{other}')
    cli("run")
    write("gridlake.toml", Path("gridlake.toml").read_text().replace(other, ""))
    cli("run")
    assert (query("from models.jobs"), os.listdir("out")) == ([(1,)], ["peel"])
    assert query("select name from health where state != 'ok'") == [("other",)]


@pytest.mark.slow
def test_another_config_s_jobs_do_not_count():
    project(MODELS, grids={"a": "@@\n"}, more=MORE.partition("\n")[2])
    write("other.toml", '[jobs.other]\npipeline = "peel"\ninputs = "other.txt"\nsettle = 0\n')
    write("other.txt", "@@@@@\n")
    cli("run", "other.toml")
    cli("run")
    assert totals() == {2}
    write("other.txt", "x\n")
    cli("run", "other.toml", code=1)
    cli("status")
    assert totals() == {2}


def test_a_one_off_command_cannot_run_under_a_config_s_job():
    project(job="store")
    cli("run")
    for pipeline in ("peel", "regions"):
        refused = cli(pipeline, "inbox/a.txt", "--job", "store", code=2)
        assert "the job store belongs to" in refused.stderr
    Path("gridlake.toml").unlink()
    assert gridlake.peel("inbox/a.txt", job="store").status == "unchanged"
