"""`--metrics` beside pylandstats, which is installed in an environment of its own."""

import math
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import GRIDLAKE, gridlake, race, source, timed

Rows = Iterator[Sequence[object]]

_PEER = Path(__file__).with_name("pylandstats_peer.py")
_METRICS = ("--connectivity", 8, "--metrics")


def _python_with_pylandstats(scratch: Path) -> Path:
    uv, python = Path(sys.executable).with_name("uv"), scratch / "peer" / "bin" / "python"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, scratch / "peer"], check=True)
    install = ["pip", "install", "-q", "--compile-bytecode", "pylandstats==3.1.0"]
    subprocess.run([uv, *install, "--python", python], check=True)
    return python


def _compare(scratch: Path, cover: Path, theirs: dict[str, float]) -> None:
    lake = "--lake", scratch / f"lake-{cover.stem}"
    timed(GRIDLAKE, "regions", cover, *_METRICS, "--json", *lake)
    [ours] = timed(GRIDLAKE, "sql", "from regions.landscape_metrics", "--json", *lake).records
    for name, value in theirs.items():
        if not math.isclose(ours[name], value, rel_tol=1e-9):
            raise SystemExit(f"{name} differs: {ours[name]} against {value}")


def landscape(scratch: Path) -> Rows:
    """--metrics on generated land cover, beside pylandstats and beside a plain run."""
    yield "M cells", "patches", "beside", "gridlake s", "the other s", "ratio", "MB", "the other MB"
    python = _python_with_pylandstats(scratch)
    for size, peer_flags, pairs in ((548, ["enn"], 1), (2000, [], 3)):
        cover = source(scratch, "cover", size, ".tif")
        measure = partial(gridlake, "cover", cover, *_METRICS)
        others = {
            "pylandstats" + (" with enn" if peer_flags else " without enn"): partial(
                timed, python, _PEER, cover, *peer_flags
            )
        }
        others["a plain run"] = partial(gridlake, "cover", cover, "--connectivity", 8)
        for name, other in others.items():
            ours, theirs, ratio = race(measure, other, pairs, same_answers=False)
            if name.startswith("pylandstats"):
                _compare(scratch, cover, theirs.records[0])
            memory = round(ours.megabytes), round(theirs.megabytes)
            patches = ours.records[0]["regions"]
            yield (
                size**2 / 1e6,
                patches,
                name,
                ours.seconds,
                theirs.seconds,
                f"{ratio:.3f}",
                *memory,
            )


def country(scratch: Path) -> Rows:
    """--metrics on 225M cells of land cover with --memory 2GB."""
    yield "patches", "s", "peak MB", "steps, s"
    run = gridlake("cover", source(scratch, "cover", 15_000, ".tif"), *_METRICS, "--memory", "2GB")
    steps = ", ".join(f"{name} {seconds:.0f}" for name, seconds in run.manifest["steps"].items())
    yield run.records[0]["regions"], run.seconds, round(run.megabytes), steps
