"""`paths`, beside a script that calls scikit-image's MCP_Geometric and writes Parquet."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.calls import applied
from benchmarks.measure import module, race, timed

Rows = Iterator[Sequence[object]]


def _raster(scratch: Path, kind: str, size: int) -> Path:
    if not (path := scratch / f"friction-{kind}-{size}.tif").exists():
        timed(*module("frictions", "make", kind, size, path))
    return path


def _races(scratch: Path, cases: list[tuple[str, str, int]], pairs: int) -> Rows:
    yield "frictions", "sources", "M cells", "s", "script s", "ratio", "MB", "script MB"
    for kind, where, size in cases:
        friction, sources = _raster(scratch, kind, size), _raster(scratch, where, size)
        ours, theirs, ratio = race(
            partial(applied, "paths", friction, "--set", f"sources={sources}"),
            partial(timed, *module("frictions", "search", friction, sources, scratch / "costs")),
            pairs,
            same_answers=False,
        )
        for name, expected in theirs.records[0].items():
            if not math.isclose(ours.records[0][name], expected, rel_tol=1e-6):
                raise SystemExit(f"answers differ: {ours.records} against {theirs.records}")
        peaks = round(ours.megabytes), round(theirs.megabytes)
        yield kind, where, size * size // 10**6, ours.seconds, theirs.seconds, ratio, *peaks


def paths(scratch: Path) -> Rows:
    """Least costs on 16M cells, from one source and from 1,600. One pair after the warm-up."""
    return _races(scratch, [("land", "middle", 4000), ("land", "many", 4000)], pairs=1)


def hard_paths(scratch: Path) -> Rows:
    """Frictions and shapes that make a front thin, at two sizes. One pair after the warm-up."""
    kinds = ("powers", "blocks", "maze", "corridor")
    return _races(scratch, [(kind, "corner", size) for kind in kinds for size in (1001, 2001)], 1)


def vast_paths(scratch: Path) -> Rows:
    """Least costs on 225M cells, with --memory 4GB."""
    yield "s", "peak MB"
    friction, sources = (_raster(scratch, kind, 15000) for kind in ("land", "many"))
    run = applied("paths", friction, "--set", f"sources={sources}", "--memory", "4GB")
    yield run.seconds, round(run.megabytes)
