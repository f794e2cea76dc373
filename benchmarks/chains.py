"""A job that takes its grid from a model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measure import GRIDLAKE, gridlake, make, timed

_CONFIG = """
lake = "lake"
models = "models"
jobs.first = { pipeline = "regions", inputs = ["grid.txt"], settle = 0 }
jobs.second = { pipeline = "regions", after = ["first"], model = "cells" }
"""


def chain(scratch: Path) -> Iterator[Sequence[object]]:
    """A model of 16M rows feeds a job with --memory 1GB, beside the same cells from a file."""
    yield "s", "from a file, s", "ratio", "peak MB"
    (folder := scratch / "chain" / "models").mkdir(parents=True)
    (folder / "cells.sql").write_text("from regions.cells")
    (folder.parent / "gridlake.toml").write_text(_CONFIG)
    make("patches", 4000, grid := folder.parent / "grid.txt")
    run = GRIDLAKE, "run", folder.parent, "--json", "--memory", "1GB"
    first, second = timed(*run).records
    if first["sides_price"] != second["sides_price"]:
        raise SystemExit(f"answers differ: {first} against {second}")
    fed, plain = timed(*run, "--job", "second", "--force"), gridlake("patches", grid)
    yield fed.seconds, plain.seconds, fed.seconds / plain.seconds, round(fed.megabytes)
