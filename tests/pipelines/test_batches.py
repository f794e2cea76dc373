"""Small inputs share queries and processes, and each still succeeds or fails on its own."""

import polars as pl
import psutil
import pytest
import reference
from support import CASES, grid_text, query, random_grid, rows_of, solve, write

import gridlake
from gridlake.base import machine
from gridlake.engine.run import Run
from gridlake.flows import executor
from gridlake.flows.helper import Helper
from gridlake.spec import builtin

CONTENTS = {
    "peel": [random_grid(4 + seed, 6, "@@.", seed) for seed in range(4)] + ["..\n"],
    "regions": [random_grid(3 + seed, 5, "AAB", seed) for seed in range(5)],
    "windows": [random_grid(3 + seed, 5, "AAB", seed) for seed in range(2)],
    "paths": [random_grid(3, 4, "0129", seed) for seed in range(3)],
    "bingo": [path.read_text() for path in sorted(CASES.glob("bingo_*.txt"))[:5]],
}


@pytest.mark.parametrize("engine", ["polars", "sql"])
@pytest.mark.parametrize("pipeline", builtin.names())
def test_a_batch_equals_its_inputs_run_alone(pipeline, engine):
    paths = [write(f"inbox/{at}.txt", text) for at, text in enumerate(CONTENTS[pipeline])]
    stored = [name for name, table in builtin.pipelines()[pipeline].tables.items() if table.stored]
    own = {"windows": {"radius": 2}, "paths": {"sources": write("from.txt", "1000\n" * 3)}}
    options = {"engine": engine, **own.get(pipeline, {})}
    for together, path in zip(gridlake.batch(pipeline, paths, **options), paths, strict=True):
        [alone] = gridlake.batch(pipeline, path, job="alone", **options)
        assert together.summary == alone.summary
        for table in stored:
            assert rows_of(together, table) == rows_of(alone, table), table


def test_a_run_that_fails_a_shared_audit_fails_alone(monkeypatch):
    honest = Run.write

    def spoilt(run, table, frame, part=0):
        if (table, run.stamp.input) == ("labels", "inbox/3.txt"):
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
@pytest.mark.slow
def test_helpers_give_each_input_its_own_outcome(helpers_die, monkeypatch):
    monkeypatch.setattr(executor, "_WORTH_HELPERS", 4)
    monkeypatch.setattr(executor, "_BATCH_SIZE", 3)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    honest, prepared = Helper.call, []

    def watched(helper, work):
        if helpers_die:
            helper.process.kill()
        batch = honest(helper, work)
        prepared.extend(each for each in batch or () if each.finished)
        return batch

    monkeypatch.setattr(Helper, "call", watched)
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
    assert solve("regions", "AB\n", memory="1MB").notes == (machine.budget_too_small(300_000_000),)
