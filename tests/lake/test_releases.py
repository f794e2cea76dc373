"""A later release may add columns and correct results, and the released lakes follow."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from maps import about, metric_rows
from support import ROOT, cli, query, records, with_added_files, write

import gridlake
from gridlake.lake.records import Manifest

STORED = "tests/lake/released/format-2-cac0346"
READ_BACK = """
import json, sys, gridlake
from gridlake.cli import run
from pathlib import Path

gridlake.regions("new.txt", engine="sql", metrics=True, zone_size=9)
found = {}
for table in sys.argv[1:]:
    by_sql = gridlake.connect().sql(f"from regions.{table} order by all").pl()
    folders = [Path("lake/regions", name).absolute() for name in by_sql["run_id"].unique().sort()]
    by_run = [gridlake.Result("", "", "", "", "ok", each, None).table(table) for each in folders]
    rows = [row for each in by_run for row in each.collect().rows()]
    assert sorted(rows, key=str) == sorted(by_sql.rows(), key=str), table
    found[table] = by_sql.to_dicts()
print(json.dumps(found))
assert run(["export", "out", *(f"regions.{table}" for table in sys.argv[1:])]) == 0
"""


def current_run(job):
    [(run_id,)] = query(f"select run_id from current_runs where job = '{job}'")
    return gridlake.Result("", "", "", "", "ok", Path("lake/regions", run_id).absolute(), None)


def grown(table, last_line, new_last_line, default=""):
    text = (ROOT / "sql/regions" / f"{table}.sql").read_text()
    assert text.count(last_line) == 1
    text = text.replace(last_line, new_last_line).replace("-- key:", f"{default}-- key:")
    return {f"sql/regions/{table}.sql": text}


@pytest.mark.slow
def test_tables_gain_columns_and_old_and_new_runs_answer_together():
    """`regions` is stored by every run, and the other two are optional."""
    env = with_added_files(
        grown("regions", "as map_unit ", "as map_unit, 2 * area as twice ")
        | grown("nearest", "as distance ", "as distance, 7 as rim ", "-- default: rim = -region\n")
        | grown("region_zones", "as zone\n", "as zone, length(zone) as letters\n")
    )
    Path("site/gridlake/transforms/regions/nearest.py").unlink()  # which lacks the column
    shutil.copytree(ROOT / STORED, ".", dirs_exist_ok=True)
    write("new.txt", "AABA\n" * 3)
    tables = ["regions", "nearest", "region_zones"]
    shown = subprocess.check_output([sys.executable, "-c", READ_BACK, *tables], env=env)
    found = json.loads(shown.splitlines()[0])

    assert len({row["run_id"] for row in found["regions"]}) == 3
    assert all(row["twice"] == 2 * row["area"] for row in found["regions"])
    assert all(row["letters"] == 3 for row in found["region_zones"])
    assert "regions" in {row["job"] for row in found["nearest"]}
    for row in found["nearest"]:
        assert row["rim"] == (-row["region"] if row["job"] == "measured" else 7)
    assert "measured" in {row["job"] for row in found["nearest"]}  # it stored both optional tables
    assert {row["job"] for row in found["region_zones"]} == {"measured", "regions"}
    for table in tables:
        exported = pl.read_parquet(f"out/regions/{table}.parquet").to_dicts()
        assert sorted(exported, key=str) == sorted(found[table], key=str)


@pytest.mark.slow
def test_a_new_column_of_parameters_has_the_option_that_an_old_run_was_given():
    shutil.copytree(ROOT / STORED, ".", dirs_exist_ok=True)
    gridlake.regions("map.asc")
    depths = [("deep", 3), ("measured", 2), ("regions", 1)]
    assert query("select job, edge_depth from regions.parameters order by job") == depths
    assert query("select job, edge_depth from regions.edge_depths order by job") == depths[:2]
    by_twin = current_run("deep").table("cores").collect()["core_cells"].to_list()
    assert [(each,) for each in by_twin] == query(
        "select core_cells from regions.cores where job = 'deep'"
    )


@pytest.mark.slow
def test_the_new_metrics_answer_for_a_run_that_stored_the_old_ones():
    shutil.copytree(ROOT / STORED, ".", dirs_exist_ok=True)
    [(parameters,)] = query("select parameters from runs where job = 'measured' and is_current")
    options = {
        name: json.loads(parameters)[name] for name in ("connectivity", "edge_depth", "zone_size")
    }
    old, new = current_run("measured"), gridlake.regions("map.asc", metrics=True, **options)
    expected = about(
        metric_rows(new.table("class_metrics").sort("zone").collect(), "class_metrics")
    )
    by_sql = gridlake.connect().sql("from regions.class_metrics where job = 'measured'").pl()
    for found in (by_sql, old.table("class_metrics").collect()):
        assert metric_rows(found.sort("zone"), "class_metrics") == expected


@pytest.mark.parametrize(("revision", "status"), [(1, "ok"), (2, "unchanged")])
def test_an_input_runs_again_if_its_pipeline_s_revision_has_risen(revision, status):
    path = gridlake.bingo(write("game.txt", "1,2\n\n1 2\n")).path / "manifest.json"
    replace(Manifest.parse(path.read_bytes()), revision=revision, definition="other").write(path)
    assert [gridlake.bingo("game.txt").status for _ in range(2)] == [status, "unchanged"]


def test_a_run_of_an_earlier_release_is_corrected_once_and_that_is_told():
    shutil.copytree(ROOT / "tests/lake/released/format-1", ".", dirs_exist_ok=True)
    write("gridlake.toml", '[jobs.peel]\npipeline = "peel"\ninputs = "grid.txt"\nsettle = 0')
    reason = "this release corrects results of its pipeline"
    would = {each["input"]: each["reason"] for each in records("run", "--dry-run")}
    assert would["grid.txt"] == reason
    assert f"peel: 1 input ran again, because {reason}" in cli("run").stderr
    assert [each["status"] for each in records("run")] == ["unchanged"]
