"""Each view's twin gives the rows of its SQL, whole and in bands."""

import json
import shutil

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from strategies import games, grids, routes, spiral
from support import ROOT, game_text, grid_text, query, rows_of, solve, write

import gridlake
from gridlake.engine.run import Run
from gridlake.engine.steps import twin_of
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import exports
from gridlake.spec import builtin

fewer = settings(max_examples=settings.default.max_examples // 3)


def twins_equal_their_sql(pipeline, text, names, **options):
    plain = solve(pipeline, text, **options)
    lake = plain.path.parent.parent
    with gridlake.connect(lake) as sql:
        expected = {
            name: {row[3:] for row in sql.sql(f"from {pipeline}.{name}").fetchall()}
            for name in names
        }
    banded = solve(pipeline, text, store=names, **routes(text)[-1], **options)
    for name in names:
        assert twin_of(builtin.pipelines()[pipeline], name)
        for result in (plain, banded):
            assert rows_of(result, name) == expected[name], name


@fewer
@given(grids("AB") | grids("AB0"), st.sampled_from([4, 8]), st.sampled_from([None, "B"]))
@example(["BB", "BB"], 4, "B")
@example(list("AAAABAAA"), 4, None)
@example(spiral(11), 4, None)
def test_regions(grid, connectivity, nodata):
    names = ["fences", "sides", "adjacency"]
    twins_equal_their_sql(
        "regions", grid_text(grid), names, connectivity=connectivity, nodata=nodata
    )


@fewer
@given(grids("@."), st.sampled_from([8, 4]))
@example(["..", ".."], 8)
def test_peel(grid, neighbours):
    twins_equal_their_sql("peel", grid_text(grid), ["neighbour_counts"], neighbours=neighbours)


@fewer
@given(games())
def test_bingo(game):
    draws, boards, rules = game
    drawn = "\n".join(map(grid_text, rules["masks"]))
    options = {**rules, "masks": write("masks.txt", drawn) if drawn else None, "blank": "-"}
    twins_equal_their_sql("bingo", game_text(draws, boards), ["marks", "lines"], **options)


@pytest.mark.slow
@pytest.mark.parametrize("band_cells", [12, 1 << 20])
def test_an_export_of_old_and_new_runs_equals_the_sql(band_cells, monkeypatch):
    monkeypatch.setattr(Run.bands, "__defaults__", (band_cells,))
    shutil.copytree(ROOT / "tests/lake/released/format-1/lake", "lake")
    gridlake.regions(write("new.txt", grid_text(spiral(9))), store="sides")
    lake = Lake.open(None)
    tables = exports.all_tables(Snapshot.of(lake), ())
    assert {table.schema for table in tables} == {"peel", "regions", "bingo"}
    done = exports.write(lake, lake.root.with_name("out"), tables, (), None)
    assert done.errors == {}
    sql = gridlake.connect()
    for table, path in zip(tables, done.written, strict=True):
        expected = sql.sql(f"from {table.sql_name}").pl()
        assert pl.read_parquet(path).sort(table.key).equals(expected.sort(table.key)), table.name


def most_rows_of_a_scan(text):
    [(_, plan)] = query(f"explain (analyze, format json) {text}")
    nodes = []
    json.loads(plan, object_hook=lambda node: nodes.append(node) or node)
    return max(each["intermediate_rows"] for each in nodes if each.get("type") == "TABLE_SCAN")


@pytest.mark.sweep
@pytest.mark.parametrize("view", ["sides", "adjacency", "landscape_metrics"])
def test_a_filter_on_a_run_reaches_every_scan(view):
    wanted = gridlake.regions(write("a.txt", "AB\n"), job="one")
    gridlake.regions(write("b.txt", "AAB\n" * 9), job="two")
    assert most_rows_of_a_scan(f"from regions.{view}") == 29
    for where in (f"run_id = '{wanted.run_id}'", "job = 'one'", "input = 'a.txt'"):
        assert most_rows_of_a_scan(f"from regions.{view} where {where}") == 2, where


@pytest.mark.slow
def test_a_stored_table_is_not_computed_beside_runs_that_lack_it():
    gridlake.regions(write("a.txt", "AB\n"))
    gridlake.regions(write("b.txt", "AAB\n" * 9), metrics=True, store="adjacency")
    gridlake.regions(write("c.txt", "AB\n"))
    for table in ("adjacency", "landscape_metrics"):
        assert most_rows_of_a_scan(f"from regions.{table}") <= 4
