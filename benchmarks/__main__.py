"""Print the tables of docs/performance.md. Run it on an idle machine."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.bounded import shapes, tables, winding
from benchmarks.calls import calls, halo
from benchmarks.chains import chain
from benchmarks.delivery import delivery
from benchmarks.folders import cases, folders
from benchmarks.idle import idle
from benchmarks.landscape import awkward, country, landscape, places
from benchmarks.measure import GRIDLAKE, Timing, gridlake, make, median, module, race, source, timed
from benchmarks.paths import hard_paths, paths, vast_paths
from benchmarks.queries import change, diff, filters, history, vast, views
from benchmarks.release import release
from benchmarks.warm import warm
from benchmarks.windows import dates, sparse_windows, windows
from benchmarks.workloads import PIPELINE

Rows = Iterator[Sequence[object]]
GRIDS = ("rolls", "patches", "noise", "snake")


def _thrice(measure: Callable[[], Timing]) -> Timing:
    return median([measure() for _ in range(3)])


def _against_baseline(scratch: Path, cases: list[tuple[str, int]], *flags: str) -> Rows:
    yield "workload", "gridlake s", "baseline s", "ratio", "MB", "baseline MB", "ratio", "steps, s"
    for workload, size in cases:
        file = source(scratch, workload, size)
        baseline = partial(timed, *module("baselines", PIPELINE[workload], file, scratch))
        ours, theirs, ratio = race(partial(gridlake, workload, file, *flags), baseline)
        memory = round(ours.megabytes), round(theirs.megabytes), ours.megabytes / theirs.megabytes
        steps = ", ".join(
            f"{name} {seconds:.2f}" for name, seconds in ours.manifest["steps"].items()
        )
        yield f"{workload} {size}", ours.seconds, theirs.seconds, ratio, *memory, steps


def large(scratch: Path) -> Rows:
    """The default engine against the array baselines, at 16M cells or 1M boards."""
    return _against_baseline(scratch, [*((name, 4000) for name in GRIDS), ("boards", 1_000_000)])


def small(scratch: Path) -> Rows:
    """The same at puzzle size, where start-up is everything."""
    return _against_baseline(scratch, [("rolls", 140), ("patches", 140), ("boards", 100)])


def sql(scratch: Path) -> Rows:
    """--engine sql against the array baselines."""
    cases = [("rolls", 1000), ("patches", 1000), ("snake", 1000), ("boards", 100_000)]
    return _against_baseline(scratch, cases, "--engine", "sql")


def sql_shape(scratch: Path) -> Rows:
    """--engine sql on a map of 50 x 20,000, beside the same patches in a square."""
    yield "wide s", "square s", "ratio"
    wide, square = (
        partial(gridlake, name, source(scratch, name, 1000), "--engine", "sql")
        for name in ("ribbon", "patches")
    )
    ours, theirs, ratio = race(wide, square, same_answers=False)
    yield ours.seconds, theirs.seconds, ratio


def peers(scratch: Path) -> Rows:
    """The default engine against plain Python and SciPy, which store no tables."""
    yield "workload", "peer", "gridlake s", "peer s", "ratio"
    for peer, workload, size in (
        ("python", "rolls", 140),
        ("python", "patches", 140),
        ("python", "patches", 700),
        ("python", "boards", 100),
        ("python", "boards", 3000),
        ("scipy", "rolls", 140),
        ("scipy", "rolls", 2000),
    ):
        file = source(scratch, workload, size)
        other = partial(timed, *module("peers", peer, PIPELINE[workload], file))
        ours, theirs, ratio = race(partial(gridlake, workload, file), other)
        yield f"{workload} {size}", peer, ours.seconds, theirs.seconds, ratio


def growth(scratch: Path) -> Rows:
    """Ten times the cells, or for the strip ten times the rounds."""
    yield "workload", "smaller size", "s", "larger size", "s", "ratio"
    sizes = dict.fromkeys(GRIDS, (1265, 4000))
    sizes |= {"boards": (100_000, 1_000_000), "strip": (20_000, 200_000)}
    for workload, pair in sizes.items():
        one, ten = (
            _thrice(partial(gridlake, workload, source(scratch, workload, size))) for size in pair
        )
        yield workload, pair[0], one.seconds, pair[1], ten.seconds, ten.seconds / one.seconds


def bands(scratch: Path) -> Rows:
    """An input that fits in memory, as one band and in the bands that gridlake chooses."""
    yield "workload", "one band s", "MB", "default s", "MB"
    for workload in ("rolls", "patches", "noise"):
        run = partial(gridlake, workload, source(scratch, workload, 4000))
        whole, cut = _thrice(partial(run, "--band-rows", 4000)), _thrice(run)
        yield (
            f"{workload} 4000",
            whole.seconds,
            round(whole.megabytes),
            cut.seconds,
            round(cut.megabytes),
        )


def batches(scratch: Path) -> Rows:
    """1,000 puzzle-size files in one command, in multiples of the command for one file."""
    yield (
        "workload",
        "one file s",
        "1,000 files, ratio",
        "the same again, ratio",
        "summary query, ratio",
    )
    for workload, size in (("rolls", 140), ("patches", 140), ("boards", 100)):
        (folder := scratch / workload).mkdir()
        make(workload, size, *(folder / f"{number}.txt" for number in range(1000)))
        single = partial(_thrice, partial(gridlake, workload, source(scratch, workload, size)))
        _, one, ratio = race(partial(gridlake, workload, folder), single, same_answers=False)
        pipeline, flags = PIPELINE[workload], ("--json", "--lake", scratch / f"lake-{workload}")
        first, again = (timed(GRIDLAKE, pipeline, folder, *flags) for _ in range(2))
        query = timed(GRIDLAKE, "sql", f"from {pipeline}.summary", *flags)
        for timing, status in ((first, "ok"), (again, "unchanged"), (query, None)):
            if [record.get("status") for record in timing.records] != [status] * 1000:
                raise SystemExit(f"expected 1,000 records with status {status}")
        later = (each.seconds / one.seconds for each in (again, query))
        yield f"{workload} {size}", one.seconds, ratio, *later


def memory(scratch: Path) -> Rows:
    """--memory 2GB by size. Time per cell is in multiples of that at 4000 x 4000."""
    yield "workload", "M cells", "s", "peak MB", "time per cell, ratio"
    for workload in ("patches", "rolls"):
        unit = _thrice(partial(gridlake, workload, source(scratch, workload, 4000))).seconds / 16
        for size in (4000, 8000, 15000):
            run = gridlake(workload, source(scratch, workload, size), "--memory", "2GB")
            cells = size * size // 10**6
            per_cell = run.seconds / cells / unit
            yield f"{workload} {size}", cells, run.seconds, round(run.megabytes), per_cell


SECTIONS = {
    section.__name__: section
    for section in (
        *(large, small, sql, peers, sql_shape, growth, bands, winding, batches, idle),
        *(views, filters, history, vast, change, diff),
        *(tables, memory, chain, shapes, landscape, places, awkward),
        *(windows, sparse_windows, dates, paths, hard_paths, vast_paths),
        *(folders, cases, calls, halo, delivery, country, release, warm),
    )
}


def main() -> None:
    about = "\n".join(f"{name:10} {section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=about, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"unknown section: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            print(f"\n{SECTIONS[name].__doc__}\n")
            for number, row in enumerate(SECTIONS[name](Path(scratch))):
                cells = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
                print(f"| {' | '.join(cells)} |", flush=True)
                if number == 0:
                    print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
