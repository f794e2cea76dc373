"""The costly tables and the awkward shapes, under a budget."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import GRIDLAKE, Timing, gridlake, race, source, timed

Rows = Iterator[Sequence[object]]


def tables(scratch: Path) -> Rows:
    """Every table of patches 4000 with --memory 1GB, in multiples of the plain run."""
    yield "command", "s", "plain s", "ratio", "peak MB"
    patches, budget = source(scratch, "patches", 4000), ("--memory", "1GB")
    lake = "--lake", scratch / "lake-tables"
    timed(GRIDLAKE, "regions", patches, "--json", *lake)

    def export() -> Timing:
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return timed(GRIDLAKE, "export", scratch / "out", *budget, *lake)

    storing = "--store", "fences,sides,adjacency"
    query = "select max(columns(*)) from regions.sides"
    for name, command, pairs in (
        (f"`{' '.join(storing)}`", partial(gridlake, "patches", patches, *storing, *budget), 3),
        ("`export`", export, 3),
        ("`sql` over all sides", partial(timed, GRIDLAKE, "sql", query, *budget, *lake), 1),
    ):
        plain = partial(gridlake, "patches", patches)
        ours, theirs, ratio = race(command, plain, pairs, same_answers=False)
        yield name, ours.seconds, theirs.seconds, ratio, round(ours.megabytes)


def shapes(scratch: Path) -> Rows:
    """Awkward shapes under a budget."""
    yield "workload", "--memory MB", "s", "peak MB", "peak / budget"
    masks = "--masks", source(scratch, "masks", 5000)
    for name, workload, size, flags, budget in (
        ("noise 1600 × 40,000", "wide", 1600, (), 700),
        ("5,000 masks on 50,000 boards", "boards", 50_000, masks, 600),
    ):
        run = gridlake(workload, source(scratch, workload, size), *flags, "--memory", f"{budget}MB")
        yield name, budget, run.seconds, round(run.megabytes), run.megabytes / budget


def winding(scratch: Path) -> Rows:
    """A path that loses two cells a round, in bands and as one band."""
    yield "side", "rounds", "bands", "parts", "s", "one band s", "ratio"
    for size, flags, pairs in ((201, ("--band-rows", 50), 3), (2101, (), 1)):
        rule = "--neighbours", 4, "--threshold", 2
        run = partial(gridlake, "path", source(scratch, "path", size), *rule)
        cut, whole, ratio = race(
            partial(run, *flags), partial(run, "--band-rows", size), pairs, same_answers=False
        )
        counts = cut.manifest["work"]["bands"], len(cut.manifest["tables"]["removals"])
        yield size, cut.records[0]["rounds"], *counts, cut.seconds, whole.seconds, ratio
