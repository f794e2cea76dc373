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
from support import RELEASED, ROOT, cli, query, records, with_added_files, write

import gridlake
from gridlake.lake.disk import checksum
from gridlake.lake.manifest import Manifest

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


@pytest.mark.parametrize("project", [RELEASED[0], *RELEASED[2:]], ids=lambda path: path.name)
def test_tables_gain_columns_and_old_and_new_runs_answer_together(project):
    """`regions` is stored by every run, and the other two are optional."""
    env = with_added_files(
        grown("regions", "as map_unit ", "as map_unit, 2 * area as twice ")
        | grown("nearest", "as distance ", "as distance, 7 as rim ", "-- default: rim = -region\n")
        | grown("region_zones", "as zone\n", "as zone, length(zone) as letters\n")
    )
    Path("site/gridlake/transforms/regions/nearest.py").unlink()  # which lacks the column
    shutil.copytree(project, ".", dirs_exist_ok=True)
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
    if project.name == "format-2-cac0346":  # one of its runs stored both optional tables
        assert "measured" in {row["job"] for row in found["nearest"]}
        assert {row["job"] for row in found["region_zones"]} == {"measured", "regions"}
    for table in tables:
        exported = pl.read_parquet(f"out/regions/{table}.parquet").to_dicts()
        assert sorted(exported, key=str) == sorted(found[table], key=str)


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


def test_the_first_release_s_esri_run_is_corrected_and_its_plain_grid_is_not():
    shutil.copytree(ROOT / "tests/lake/released/format-1", ".", dirs_exist_ok=True)
    [(run_id,)] = query("select run_id from current_runs where input = 'map.asc'")
    header = "ncols 2\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n"
    source = write("map.asc", f"{header}1 2\n")
    path = Path("lake/regions", run_id, "manifest.json")
    manifest = {
        **json.loads(path.read_text()),
        "content_hash": checksum(source),
        "sidecar_hash": None,
    }
    path.write_text(json.dumps(manifest))  # the lake was kept without that input
    jobs = (
        '[jobs.regions]\npipeline = "regions"\ninputs = "map.asc"\nconnectivity = 8\nsettle = 0\n'
    )
    write("gridlake.toml", f'{jobs}[jobs.peel]\npipeline = "peel"\ninputs = "grid.txt"\nsettle = 0')

    reason = "gridlake 0.4 corrects fills, scales, projections and circles"
    would = {each["input"]: each["reason"] for each in records("run", "--dry-run")}
    assert (would["map.asc"], would["grid.txt"]) == (reason, "it is unchanged")
    assert f"regions: 1 input ran again, because {reason}" in cli("run").stderr
    assert [each["status"] for each in records("run")] == ["unchanged"] * 2


@pytest.mark.parametrize(
    ("pipeline", "content", "options", "is_corrected"),
    [
        ("peel", "AB\n", {"occupied": "A"}, False),
        ("peel", "AB\n# a remark\n", {"occupied": "A"}, True),
        ("peel", "Aé\n", {"occupied": "A"}, True),
        ("peel", "1,2\n1,1\n", {"occupied": 1}, True),
        ("bingo", "1,2\n\n1 2\n3 10\n", {}, False),
        ("bingo", "1,0\n\n1 2\n3 0\n", {}, False),
        ("bingo", "1,2\n\n1 2\n3 0\n", {}, True),
        ("bingo", "1,2\n\n" + " ".join(map(str, range(1, 17))), {"card": "1x16"}, True),
    ],
)
def test_only_the_forms_that_it_could_misread_are_corrected(
    pipeline, content, options, is_corrected
):
    def run():
        return getattr(gridlake, pipeline)(write("input.txt", content), **options)

    path = run().path / "manifest.json"
    for version, status in (
        ("0.2.0", "unchanged"),
        ("0.1.0", "ok" if is_corrected else "unchanged"),
    ):
        replace(Manifest.parse(path.read_bytes()), version=version).write(path)
        assert run().status == status
