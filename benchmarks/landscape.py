"""What `--metrics` costs. Its peer, pylandstats, is installed in an environment of its own."""

import math
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import GRIDLAKE, Timing, gridlake, race, source, timed
from benchmarks.workloads import write_mosaic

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
    """--metrics on 225M cells of land cover with --memory 2GB, beside a plain run."""
    yield "patches", "s", "plain s", "ratio", "peak MB", "steps, s"
    cover = source(scratch, "cover", 15_000, ".tif")
    run, plain = (
        gridlake("cover", cover, *flags, "--memory", "2GB") for flags in (_METRICS, _METRICS[:2])
    )
    steps = ", ".join(f"{name} {seconds:.0f}" for name, seconds in run.manifest["steps"].items())
    times = run.seconds, plain.seconds, run.seconds / plain.seconds
    yield run.records[0]["regions"], *times, round(run.megabytes), steps


def _sites(scratch: Path, count: int, metres: float) -> Path:
    places = np.random.default_rng(0).random((count, 2)) * (metres, -metres) + (5e5, 4e6)
    np.savetxt(
        path := scratch / f"sites-{count}.csv", places, "%.1f", ",", header="x,y", comments=""
    )
    return path


def places(scratch: Path) -> Rows:
    """--metrics around sites and in degrees, beside --metrics on a whole projected map."""
    yield "what", "s", "beside", "s", "ratio"
    small, large = (source(scratch, "cover", size, ".tif") for size in (548, 2000))
    circles = "--zones", _sites(scratch, 200, 548 * 30), "--radius", "250,500,1000"
    circle = "--zones", _sites(scratch, 1, 60_000 * 30), "--radius", 1000
    for name, arguments, whole in (
        ("200 sites, with radii of 250, 500 and 1,000 m", (small, *circles), small),
        (
            "one circle in a mosaic of 60,000 × 60,000",
            (write_mosaic(large, 2000, 30), *circle),
            small,
        ),
        ("4M cells in degrees", (source(scratch, "degrees", 2000, ".tif"),), large),
    ):
        ours, theirs, ratio = race(
            partial(gridlake, "cover", *arguments, *_METRICS),
            partial(gridlake, "cover", whole, *_METRICS),
            same_answers=False,
        )
        yield (
            name,
            ours.seconds,
            "0.3M cells" if whole == small else "4M cells",
            theirs.seconds,
            ratio,
        )


def _polygons(file: Path) -> Timing:
    lake = "--lake", f"{file}.lake"
    [run] = timed(GRIDLAKE, "regions", file, "--json", *lake).records
    flags = "-o", f"{file}.parquet", "--memory", "700MB"
    return timed(GRIDLAKE, "polygons", run["run_id"], *flags, *lake)


def awkward(scratch: Path) -> Rows:
    """Maps that are awkward to measure, with --memory 700MB: four times the cells."""
    yield "what", "side", "s", "twice the side, s", "ratio", "peak MB"

    def measuring(*flags: object) -> Callable[[Path], Timing]:
        return lambda file: gridlake("cover", file, "--metrics", "--memory", "700MB", *flags)

    for name, workload, side, command in (
        ("`polygons` of one vast, ragged patch", "ragged", 1000, _polygons),
        ("two large patches far apart", "apart", 2000, measuring()),
        ("up to a million values", "values", 1000, measuring("--all-classes")),
        ("up to a million zones", "patches", 1000, measuring("--zone-size", 2)),
        ("`--edge-depth 1000`", "patches", 2000, measuring("--edge-depth", 1000)),
    ):
        one, four = (command(source(scratch, workload, size)) for size in (side, 2 * side))
        yield (
            name,
            side,
            one.seconds,
            four.seconds,
            four.seconds / one.seconds,
            round(four.megabytes),
        )
