"""Each audit is shown a run that has been spoilt in the way that it guards against."""

from dataclasses import replace

import duckdb
import polars as pl
import pytest
from maps import geotiff
from support import CASES, WORKED_EXAMPLE, query, write

import gridlake
from gridlake.engine import checking
from gridlake.engine.run import Run
from gridlake.spec import builtin

INPUTS = {
    "peel": "peel_worked_example.txt",
    "regions": "regions_nested.txt",
    "bingo": "bingo_board_never_wins.txt",
}
SPOILERS = {
    "peel": {
        "cells_fill_the_grid": "delete from peel.cells where row = 0 and col = 0",
        "removed_and_remaining_add_up": "update peel.summary set remaining = remaining + 1",
        "rounds_have_no_gap": "update peel.removals set round = 4 where round = 5",
        "only_occupied_cells_are_removed": "update peel.removals set col = 0 where row = 0",
        "cells_go_when_accessible": "delete from peel.removals where round = 9",
    },
    "regions": {
        "cells_fill_the_grid": "delete from regions.cells where row = 0 and col = 0",
        "areas_add_up": "delete from regions.labels where row = 0 and col = 0",
        "outlines_close": "update regions.summary set sides = sides + 1",
        "regions_count_from_one": "update regions.regions set region = 4 where region = 3",
        "equal_neighbours_share_a_label": "update regions.labels set region = 9 where col = 0",
        "merged_sides_equal_counted_sides": "update regions.regions set sides = sides + 2",
        "regions_are_in_reading_order": "update regions.labels set region = 4 - region",
    },
    "windows": {
        "each_window_has_each_class": "delete from windows.class_metrics where row = 0",
        "metrics_lie_within_their_bounds": "update windows.landscape_metrics set sidi = 2",
    },
    "paths": {
        "sources_cost_nothing": "update paths.costs set cost = 1 where cost = 0",
        "no_step_lowers_a_cost_midway": "update paths.costs set cost = 9 where col = 1",
        "no_step_lowers_a_cost": "delete from paths.costs where col = 1",
        "each_cost_is_that_of_a_path": "delete from paths.steps where col = 1",
    },
    "bingo": {
        "every_board_is_settled": "delete from bingo.wins where board = 3",
        "places_follow_turns": "update bingo.wins set place = 1 where place = 2",
        "boards_win_with_their_lines": "update bingo.wins set turn = turn + 1",
        "scores_follow_marks": "update bingo.wins set score = score + 1",
    },
}


AUDITS = {
    (pipeline, each.name): each
    for pipeline, defined in builtin.pipelines().items()
    for each in defined.audits
}


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    """A connection to two lakes. In `measured`, each table of regions has a row."""
    folder = tmp_path_factory.mktemp("audits")
    for pipeline, name in INPUTS.items():
        getattr(gridlake, pipeline)(CASES / name, lake=folder / "plain")
    gridlake.windows(CASES / INPUTS["regions"], lake=folder / "plain", radius=2)
    sources = write(folder / "sources.txt", "10\n00\n")
    gridlake.apply(
        "paths", write(folder / "a.txt", "12\n31\n"), sources=sources, lake=folder / "plain"
    )
    source = geotiff(folder / "map.tif", [[1, 1, 1, 1, 1, 2, 1]] * 5, 4326, 10, 50, 0.01)
    gridlake.regions(
        source, lake=folder / "measured", metrics=True, edge_depth=2, zone_size=9, border=True
    )
    with duckdb.connect() as opened:
        for lake in ("plain", "measured"):
            opened.execute(f"attach '{folder}/{lake}/catalog.duckdb' as {lake} (read_only)")
        yield opened


@pytest.mark.xdist_group("audits")
@pytest.mark.parametrize(("pipeline", "audit"), AUDITS)
def test_the_audit_finds_its_fault(pipeline, audit, connection):
    check = AUDITS[pipeline, audit]
    lake = "measured" if pipeline == "regions" and audit.startswith("key_of_") else "plain"
    connection.execute(f"create schema if not exists {pipeline}; use {pipeline}")
    for table in check.reads:
        connection.execute(f"create or replace table {table} as from {lake}.{table}")
    for macro in check.macros:
        connection.execute(builtin.pipelines()[pipeline].macros[macro])
    text = check.query
    assert connection.execute(text).fetchall() == []
    if audit.startswith("key_of_"):
        table = f"{pipeline}.{audit.removeprefix('key_of_')}"
        connection.execute(f"insert into {table} from {table} limit 1")
    else:
        connection.execute(SPOILERS[pipeline][audit])
    assert connection.execute(text).fetchall()


def test_a_run_that_fails_an_audit_is_not_published(monkeypatch):
    gridlake.peel(write("grid.txt", WORKED_EXAMPLE))
    honest = Run.write

    def spoilt(run, table, frame, part=0):
        if table == "removals":
            frame = pl.DataFrame(frame).filter(pl.col("round") < 9)
        honest(run, table, frame, part)

    monkeypatch.setattr(Run, "write", spoilt)
    with pytest.raises(gridlake.AuditError, match="removed_and_remaining_add_up"):
        gridlake.peel("grid.txt", force=True)
    assert query("select count(*) from peel.removals") == [(43,)]
    assert query("select status, is_current from runs") == [("ok", True), ("failed", False)]


def test_only_the_thorough_audits_see_a_cell_in_the_wrong_place(monkeypatch):
    honest = Run.write

    def mirrored(run, table, frame, part=0):
        if table == "removals":
            frame = pl.DataFrame(frame).with_columns(col=9 - pl.col("col"))
        honest(run, table, frame, part)

    monkeypatch.setattr(Run, "write", mirrored)
    assert gridlake.peel(write("grid.txt", WORKED_EXAMPLE)).status == "ok"
    with pytest.raises(gridlake.AuditError, match="cells_go_when_accessible"):
        gridlake.peel("grid.txt", audit=True)
    several = [write(f"{number}.txt", WORKED_EXAMPLE) for number in range(6)]
    for failure in gridlake.batch("peel", several, audit=True):
        assert "cells_go_when_accessible" in str(failure.error)


@pytest.mark.parametrize("pipeline", INPUTS)
def test_any_one_of_the_audits_that_run_together_fails_the_run(pipeline, monkeypatch):
    audits = builtin.pipelines()[pipeline].audits_to_run(thorough=False)
    assert len(audits) > 1
    for failing in audits:
        spoilt = replace(failing, query=f"from {failing.reads[0]}")
        with_it = [spoilt if audit is failing else audit for audit in audits]
        monkeypatch.setattr(checking, "audits_of", lambda run, with_it=with_it: with_it)
        with pytest.raises(gridlake.AuditError, match=f"the audit {failing.name} failed"):
            getattr(gridlake, pipeline)(CASES / INPUTS[pipeline])
