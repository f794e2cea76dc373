"""Moving windows beside SciPy, and change between two dates."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import GRIDLAKE, Timing, gridlake, make, module, race, source, timed

Rows = Iterator[Sequence[object]]

_CLASS = 11
_CELL = 30  # metres


def _windows(cover: Path, cells: int, *flags: object) -> Timing:
    """Its lake stays until the next run."""
    shutil.rmtree(lake := cover.with_name("lake-windows"), ignore_errors=True)
    options = "--radius", cells * _CELL, "--value", _CLASS, *flags
    return timed(GRIDLAKE, "windows", cover, *options, "--json", "--lake", lake)


def _compare(scratch: Path) -> None:
    for table in ("landscape_metrics", "class_metrics"):
        sums = "select avg(columns(* exclude (run_id, job, input))::double) from"
        theirs = f"(select 1 as run_id, 1 as job, 1 as input, * from '{scratch / table}.parquet')"
        own, other = (
            timed(GRIDLAKE, "sql", f"{sums} {rows}", "--json", "--lake", scratch / "lake-windows")
            for rows in (f"windows.{table}", theirs)
        )
        for name, value in own.records[0].items():
            if abs(value - other.records[0][name]) > 1e-6 * value:
                raise SystemExit(f"{name} differs: {value} against {other.records[0][name]}")


def windows(scratch: Path) -> Rows:
    """`windows` with one --value on 16M cells of 15 classes."""
    yield "radius, cells", "s", "beside", "s", "ratio", "MB", "the other MB"
    cover = source(scratch, "cover", 4000, ".tif")

    def scipy(cells: int) -> Timing:
        return timed(*module("scipy_windows", cover, cells * _CELL, _CLASS, scratch))

    for cells, name, other in (
        (5, "SciPy", partial(scipy, 5)),
        (50, "SciPy", partial(scipy, 50)),
        (50, "a radius of 5", partial(_windows, cover, 5)),
    ):
        ours, theirs, ratio = race(
            partial(_windows, cover, cells), other, same_answers=name == "SciPy"
        )
        if name == "SciPy":
            _compare(scratch)
        memory = round(ours.megabytes), round(theirs.megabytes)
        yield cells, ours.seconds, name, theirs.seconds, ratio, *memory


def sparse_windows(scratch: Path) -> Rows:
    """`windows --step 10 --memory 2GB` on 225M cells, with a radius of 50 cells."""
    yield "windows", "s", "peak MB"
    run = _windows(source(scratch, "cover", 15_000, ".tif"), 50, "--step", 10, "--memory", "2GB")
    yield run.records[0]["windows"], run.seconds, round(run.megabytes)


def dates(scratch: Path) -> Rows:
    """The macros that compare two maps of 16M cells, beside a plain run of one."""
    yield "macro", "s", "plain run, s", "ratio", "MB"
    maps, lake = [scratch / f"{year}.tif" for year in (2011, 2021)], scratch / "lake-dates"
    make("cover", 4000, *maps)
    runs = timed(GRIDLAKE, "regions", *maps, "--json", "--lake", lake).records
    ids = tuple(run["run_id"] for run in runs)
    for macro in ("transitions", "fates"):
        query = f"select max(columns(*)) from regions.{macro}{ids}"
        ours, plain, ratio = race(
            partial(timed, GRIDLAKE, "sql", query, "--json", "--lake", lake),
            partial(gridlake, "cover", maps[0]),
            same_answers=False,
        )
        yield macro, ours.seconds, plain.seconds, ratio, round(ours.megabytes)
