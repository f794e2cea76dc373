"""Jobs that take a model's rows as their input."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from maps import NO_DATA, esri
from rasterio import CRS
from support import cli, query, records, rows_of, write

import gridlake

LARGE = """
select run_id, input, row, col, value
from regions.labels join regions.regions using (run_id, job, input, region)
where value = '1' and area >= 4
"""
LEFT = """
select run_id, input, row, col, 'kept' as value
from peel.occupied anti join peel.removals using (run_id, row, col)
"""
CHAIN = """
lake = "lake"
models = "models"
export = { to = "out", tables = ["regions.summary"] }

[jobs.left]
pipeline = "regions"
after = ["thin"]
model = "left"

[jobs.thin]
pipeline = "peel"
after = "cover"
model = "large"
occupied = 1

[jobs.cover]
pipeline = "regions"
inputs = ["maps/*.asc"]
on_missing = "retire"
settle = 0
"""
COVER = np.random.default_rng(1).choice([1, 1, 1, 1, 2, 3], (12, 14))
COVER[:, -2:] = COVER[-1] = 2  # so that the extent is more than the model's rows reach
UTM = CRS.from_epsg(32617).to_wkt()


def put(path, grid):
    write(Path(path).with_suffix(".prj"), UTM)
    return write(path, esri(np.asarray(grid).tolist(), 10, 25, left=500_000))


def chain(large=LARGE, config=CHAIN):
    write("models/large.sql", large)
    write("models/left.sql", LEFT)
    write("gridlake.toml", config)


def statuses(*flags, code=0):
    return [(each["job"], each["status"]) for each in records("run", *flags, code=code)]


def health():
    return dict(query("select name, state from health where kind in ('job', 'export')"))


def laid_out(cells, value):
    grid = np.full(COVER.shape, NO_DATA)
    grid[cells["row"], cells["col"]] = value
    return grid


def test_a_chain_equals_its_stages_run_by_hand():
    chain()
    source = put("maps/a.asc", COVER)
    put("maps/b.asc", [[2, 1]])  # the first model gives no row of it
    found = records("run")
    assert [(each["job"], each["input"]) for each in found] == [
        ("cover", "maps/a.asc"),
        ("cover", "maps/b.asc"),
        ("thin", "maps/a.asc"),
        ("left", "maps/a.asc"),
    ]

    cover = gridlake.regions(source, lake="hand")
    large = cover.table("regions").filter(pl.col("value") == "1", pl.col("area") >= 4)
    cells = cover.table("labels").join(large, "region", "semi").collect()
    thin = gridlake.peel(put("large.asc", laid_out(cells, 1)), occupied=1, lake="hand")
    cells = thin.table("occupied").join(thin.table("removals"), ["row", "col"], "anti").collect()
    classes = write("classes.csv", "value,class\n1,kept\n")
    left = gridlake.regions(put("left.asc", laid_out(cells, 1)), classes=classes, lake="hand")
    assert 0 < left.summary.area < thin.summary.occupied
    for by_hand, chained, tables in (
        (thin, found[2], ["parameters", "cells", "removals", "summary"]),
        (left, found[3], ["parameters", "cells", "labels", "regions", "summary"]),
    ):
        run = gridlake.Result("", "", "", "", "ok", Path(chained["path"]), None)
        for table in tables:
            assert rows_of(run, table) == rows_of(by_hand, table), table

    chain(f"{LARGE} order by col desc")  # the same cells
    assert {status for _, status in statuses()} == {"unchanged"}


def test_a_change_a_failure_and_a_retirement_each_reach_the_end_in_one_run():
    def areas():
        exported = pl.read_parquet("out/regions/summary.parquet").filter(job="left")
        return exported["area"].to_list()

    chain()
    put("maps/a.asc", np.ones((5, 5), int))
    cli("run")
    assert areas() == [21]

    put("maps/a.asc", np.ones((5, 6), int))
    would = [(each["job"], each["action"]) for each in records("run", "--dry-run")]
    assert would == [("cover", "run"), ("thin", "run"), ("left", "run"), (None, "write")]
    assert statuses("--job", "cover") == [("cover", "ok"), ("thin", "ok"), ("left", "ok")]
    assert areas() == [26]
    assert statuses("--job", "left") == [("left", "unchanged")]

    write("maps/a.asc", "ncols 2\nnrows 2\n")
    cli("run", code=1)
    assert health() == {"cover": "failing", "thin": "stale", "left": "stale", "out": "stale"}
    assert "the job cover is failing" in cli("status", "--job", "left", code=1).stdout

    Path("maps/a.asc").unlink()
    put("maps/b.asc", [[2]])
    cli("run")
    assert areas() == []
    assert set(health().values()) == {"ok"}


@pytest.mark.slow
def test_a_model_that_fails_retires_nothing():
    chain()
    put("maps/a.asc", np.ones((5, 5), int))
    cli("run")
    chain(f"{LARGE} and if(row = 3, error('no threes'), true)")
    assert "cannot take the rows of models.large" in cli("run", code=1).stderr
    assert query("select count(*) from inputs where state = 'ok'") == [(3,)]
    assert health()["thin"] == "failing"
    chain()
    cli("run")
    cli("status")


def test_a_model_sees_only_the_jobs_that_are_followed():
    config = CHAIN.replace('after = ["thin"]', 'after = ["cover"]').replace('"left"', '"all"')
    chain(config=config)
    write("models/all.sql", "select run_id, input, row, col, value from regions.cells")
    put("maps/a.asc", [[1, NO_DATA, 2]])
    cli("run")
    assert statuses() == [("cover", "unchanged"), ("left", "unchanged")]
    assert query("select value from regions.cells where job = 'left' order by col") == [
        ("1",),
        (None,),
        ("2",),
    ]


def test_a_bad_grid_fails_alone_with_its_cell_and_its_model():
    rows = {
        "good": "(0, 0, true), (1, 1, false)",
        "twice": "(0, 1, true), (0, 1, true)",
        "below": "(2, 0, true)",
        "before": "(0, -1, true)",
        "between": "(0.5, 0, true)",
        "nowhere": "(null, 0, true)",
    }
    selects = (
        f"select run_id, '{name}' as input, t.* from regions.summary, "
        f"(values {cells}) as t (row, col, value)"
        for name, cells in rows.items()
    )
    chain(" union all ".join([*selects, "select 'x', 'stray', 0, 0, true"]))
    put("maps/a.asc", [[1, 1], [1, 1]])
    found = {each["input"]: each for each in records("run", code=1) if each["job"] == "thin"}
    assert found.pop("good")["occupied"] == 1
    off = "which is off the grid of 2 x 2"
    assert {name: each["error"] for name, each in found.items()} == {
        name: f"{name}: models.large gives {cause}"
        for name, cause in {
            "twice": "two rows for the cell (row 0, col 1)",
            "below": f"the cell (row 2, col 0), {off}",
            "before": f"the cell (row 0, col -1), {off}",
            "between": f"the cell (row 0.5, col 0), {off}",
            "nowhere": f"the cell (row null, col 0), {off}",
            "stray": "the run_id 'x', which is no current run of cover",
        }.items()
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cover"', '"covre"', "job 'thin': key 'after': unknown job 'covre'; did you mean"),
        ('"cover"', '"left"', "in a circle: left follows thin follows left"),
        ('"cover"', '"thin"', "in a circle: thin follows thin"),
        ('"cover"', "3", "job 'thin': key 'after'"),
        ('after = "cover"', "", "key 'model' needs key 'after'"),
        ('"large"', '"lareg"', "unknown model 'lareg'; did you mean 'large'"),
        ('"large"', '"large"\ninputs = "a"', "key 'inputs' or key 'model', not both"),
        ('"large"', '"narrow"', "narrow.sql: it lacks the column input, value"),
        ('"peel"', '"bingo"', "a model gives grids, which bingo does not take"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(old, new, message):
    chain(config=CHAIN.replace(old, new))
    write("models/narrow.sql", "select run_id, row, col from regions.labels")
    assert message in cli("run", code=2).stderr
    assert not Path("lake").exists()


def test_a_cell_is_found_twice_across_two_chunks_of_rows(monkeypatch):
    monkeypatch.setattr("gridlake.project.followers._ROWS_AT_ONCE", 2)
    cells = "(values (0, 0), (0, 1), (1, 0), (0, 0)) as cells (row, col)"
    chain(f"select run_id, input, row, col, 1 as value from regions.summary, {cells}")
    put("maps/a.asc", [[1, 1], [1, 1]])
    assert "two rows for the cell (row 0, col 0)" in cli("run", code=1).stderr
