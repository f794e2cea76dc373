"""Small inputs share queries and processes, and each still succeeds or fails on its own."""

import polars as pl
import psutil
import pytest
import reference
from support import grid_text, query, random_grid, solve, write

import gridlake
from gridlake import budget, machine
from gridlake.runner import groups
from gridlake.runner.helper import Helper
from gridlake.runner.run import Run


def test_a_run_that_fails_a_shared_audit_fails_alone(monkeypatch):
    honest = Run.write

    def spoilt(run, table, frame, part=0):
        if (table, run.manifest.input) == ("labels", "inbox/3.txt"):
            frame = pl.DataFrame(frame).head(1)
        honest(run, table, frame, part)

    monkeypatch.setattr(Run, "write", spoilt)
    for number in range(1, 7):
        write(f"inbox/{number}.txt", "AB" * number)
    outcomes = gridlake.batch("regions", "inbox")
    assert "inbox/3.txt: the audit areas_add_up failed" in str(outcomes.pop(2).error)
    assert [each.summary.regions for each in outcomes] == [2, 4, 8, 10, 12]
    assert query("select count(*) from regions.summary") == [(5,)]


@pytest.mark.parametrize("helpers_die", [False, True])
def test_helpers_give_each_input_its_own_outcome(helpers_die, monkeypatch):
    monkeypatch.setattr(groups, "_WORTH_HELPERS", 4)
    monkeypatch.setattr(groups, "_LOT", 3)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    honest, prepared = Helper.prepare, []

    def watched(helper, runs):
        if helpers_die:
            helper.process.kill()
        states = honest(helper, runs)
        prepared.extend(filter(None, states))
        return states

    monkeypatch.setattr(Helper, "prepare", watched)
    grids = [random_grid(9, 9, "@@.", seed).split() for seed in range(8)]
    for number, grid in enumerate(grids):
        write(f"inbox/{number}.txt", grid_text(grid))
    write("inbox/8.txt", "@x\n")
    before = psutil.Process().children()
    *good, bad = gridlake.batch("peel", "inbox", memory="4GB")
    assert len(prepared) == (0 if helpers_die else 8)
    assert (bad.error.file, bad.error.line, bad.error.column) == ("inbox/8.txt", 1, 2)
    for result, grid in zip(good, grids, strict=True):
        assert {tuple(result.summary.values())} == reference.peel(grid)["summary"]
    assert psutil.Process().children() == before


def test_a_budget_that_cannot_be_met_names_the_least_that_would_do():
    wide = "AB" * 100_000 + "\n" + "BA" * 100_000 + "\n"
    with pytest.raises(gridlake.InputError, match="the least that would do is 400MB"):
        solve("regions", wide, memory="399MB")
    assert solve("regions", wide, memory="400MB").notes == ()
    assert solve("regions", "AB\n", memory="1MB").notes == (budget.too_small(300_000_000),)
