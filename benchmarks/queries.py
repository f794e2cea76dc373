"""Ad-hoc SQL, over large runs and in large lakes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import lakes
from benchmarks.measure import GRIDLAKE, Timing, gridlake, make, race, source, timed
from benchmarks.workloads import PIPELINE

Rows = Iterator[Sequence[object]]

_SIZES = {"rolls": 4000, "patches": 4000, "boards": 1_000_000}
_PROJECT = """
lake = "lake"
models = "models"
export = { to = "out", tables = ["summary"] }
jobs.first = { pipeline = "peel", inputs = ["inbox"], settle = 0 }
jobs.second = { pipeline = "regions", after = ["first"], model = "rounds" }
"""


def _sql(lake: Path, query: str) -> Callable[[], Timing]:
    return partial(timed, GRIDLAKE, "sql", query, "--json", "--lake", lake)


def _all_of(view: str) -> str:
    return f"select max(columns(* exclude (run_id, job, input))) from {view}"


def _beside(
    name: str, ours: Callable[[], Timing], other: str, theirs: Callable[[], Timing]
) -> Sequence[object]:
    own, baseline, ratio = race(ours, theirs, same_answers=False)
    return name, own.seconds, other, baseline.seconds, ratio


def _lake_of_two_sizes(scratch: Path) -> Path:
    if not (lake := scratch / "lake-views").exists():
        for workload, size in _SIZES.items():
            files = source(scratch, workload, size), source(scratch, workload, 3)
            timed(GRIDLAKE, PIPELINE[workload], *files, "--json", "--lake", lake)
    return lake


def views(scratch: Path) -> Rows:
    """All rows of a view of 16M cells or 1M boards, beside the run that made them."""
    yield "query", "s", "baseline", "s", "ratio"
    lake = _lake_of_two_sizes(scratch)
    for view, workload, flags in (
        ("peel.neighbour_counts", "rolls", ()),
        *((f"regions.{name}", "patches", ()) for name in ("fences", "adjacency", "sides")),
        ("bingo.lines", "boards", ()),
        ("regions.class_metrics", "patches", ("--metrics",)),
    ):
        run = partial(gridlake, workload, source(scratch, workload, _SIZES[workload]), *flags)
        baseline = "the run with `--metrics`" if flags else "the run"
        yield _beside(f"All of `{view}`", _sql(lake, _all_of(view)), baseline, run)


def filters(scratch: Path) -> Rows:
    """A small run beside a large one, and a corner of the large one."""
    yield "query", "s", "baseline", "s", "ratio"
    lake = _lake_of_two_sizes(scratch)
    corner = "where row between 2000 and 2020 and col between 2000 and 2020"
    cases = [("regions.fences", "a corner", corner), ("regions.sides", "a corner", corner)]
    for view in ("regions.sides", "regions.class_metrics"):
        cases += [
            (view, "9 cells by `in`", "where input in ('patches-3.txt', 'other.txt')"),
            (view, "9 cells by `like`", "where input like '%-3.%'"),
        ]
    for view, name, chosen in cases:
        query = _sql(lake, f"{_all_of(view)} {chosen}")
        yield _beside(f"`{view}`, {name}", query, "`select 1`", _sql(lake, "select 1"))


def _in_a_large_lake(scratch: Path, inputs: int, runs_each: int) -> Rows:
    file = source(scratch, "rolls", 140)
    both = lakes.filled(file, inputs, runs_each), lakes.filled(file, 0, 0)
    size = f"{inputs:,} inputs" + (f" of {runs_each} runs each" if runs_each > 1 else "")
    for name, arguments in (
        ("`select 1`", ("sql", "select 1")),
        ("A sum over `summary`", ("sql", "select sum(removed) from peel.summary")),
        ("The cells of one input", ("sql", f"{_all_of('peel.cells')} where input = '{file.name}'")),
        ("One more run", ("peel", file, "--force")),
    ):
        many, one = (partial(timed, GRIDLAKE, *arguments, "--lake", lake) for lake in both)
        yield _beside(f"{name}, with {size}", many, "a lake of one", one)
    for lake in both:
        shutil.rmtree(lake)


def history(scratch: Path) -> Rows:
    """Lakes of 10,000 runs, beside a lake of one."""
    yield "command", "s", "baseline", "s", "ratio"
    yield from _in_a_large_lake(scratch, 10_000, 1)
    yield from _in_a_large_lake(scratch, 100, 100)


def vast(scratch: Path) -> Rows:
    """A lake of 100,000 inputs, beside a lake of one."""
    yield "command", "s", "baseline", "s", "ratio"
    yield from _in_a_large_lake(scratch, 100_000, 1)


def _with_one_change(folder: Path, inputs: int) -> Callable[[], Timing]:
    for name in ("inbox", "models"):
        (folder / name).mkdir(parents=True)
    (folder / "gridlake.toml").write_text(_PROJECT)
    rounds = "select run_id, input, row, col, round as value from peel.removals"
    (folder / "models" / "rounds.sql").write_text(rounds)
    make("rolls", 20, *(folder / "inbox" / f"{number}.txt" for number in range(inputs)))
    changed = folder / "inbox" / "0.txt"

    def run() -> Timing:
        changed.write_text(changed.read_text().translate(str.maketrans("@.", ".@")))
        return timed(GRIDLAKE, "run", folder, "--json")

    return run


def change(scratch: Path) -> Rows:
    """One changed input, in a project with a chain and an export."""
    yield "command", "s", "baseline", "s", "ratio"
    many, few = (_with_one_change(scratch / f"change-{count}", count) for count in (1000, 100))
    yield _beside("One changed input of 1,000", many, "one of 100", few)


def diff(scratch: Path) -> Rows:
    """`diff` of two maps of 16M cells, with --memory 1GB."""
    yield "table", "rows that differ", "s", "peak MB"
    (folder := scratch / "diff" / "models").mkdir(parents=True)
    (folder / "unkeyed.sql").write_text("select row, col, value from regions.cells")
    config = (
        'models = "models"\njobs.a = { pipeline = "regions", inputs = ["map.txt"], settle = 0 }'
    )
    (folder.parent / "gridlake.toml").write_text(config)
    for name, workload in (("before", "patches"), ("after", "noise")):
        shutil.copyfile(source(scratch, workload, 4000), folder.parent / "map.txt")
        timed(GRIDLAKE, "run", folder.parent, "--json", "--lake", folder.parent / name)
    flags = "--lake", folder.parent / "before", "--against", folder.parent / "after"
    for table in ("regions.cells", "models.unkeyed"):
        done = timed(GRIDLAKE, "diff", table, *flags, "--memory", "1GB", code=1)
        yield table, done.first_line.partition(": ")[2], done.seconds, round(done.megabytes)
