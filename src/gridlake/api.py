"""The Python API. docs/python.md shows it in use."""

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import duckdb

from gridlake import dispatch, globs
from gridlake.errors import UsageError
from gridlake.lake import catalog
from gridlake.lake.store import Lake
from gridlake.options.kinds import StrPath
from gridlake.options.settings import Engine
from gridlake.pipelines import pipeline_named
from gridlake.project import models
from gridlake.results import BingoSummary, Failure, PeelSummary, RegionsSummary, Result
from gridlake.runner.observer import Observer
from gridlake.runner.request import JobInputs, Request


class Common(TypedDict, total=False):
    """The options of every pipeline. Each is the command's flag of the same name."""

    lake: StrPath | None
    job: str | None
    input_format: str
    engine: Engine
    audit: bool
    force: bool
    prefect: bool
    memory: int | str | None
    band_rows: int | None
    dask: str | None
    dask_timeout: int
    settle: float
    max_cells: int
    max_values: int
    max_line_length: int | str
    max_unpacked: int | str
    store: str | Sequence[str]
    checks: StrPath | Sequence[StrPath]
    on_missing: Literal["keep", "retire"] | None
    retain: str | None


def batch(
    pipeline: str,
    paths: StrPath | Iterable[StrPath],
    *,
    lake: StrPath | None = None,
    job: str | None = None,
    **options: Any,
) -> list[Result[Any] | Failure]:
    """Run a pipeline on files, folders and patterns. A bad input gives a Failure, not an error."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    request = Request.of(pipeline_named(pipeline), job, options)
    inputs, opened = JobInputs(request, [os.fspath(path) for path in given]), Lake.create(lake)
    outcomes = dispatch.execute([inputs], opened, Observer())
    models.follow_runs(opened)
    return outcomes


def _one(pipeline: str, path: StrPath, **options: Any) -> Result[Any]:
    if not isinstance(path, str | os.PathLike) or globs.is_many(Path(path).absolute()):
        raise UsageError(f"{pipeline}() takes one file; for several, call gridlake.batch()")
    [outcome] = batch(pipeline, path, **options)
    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome


def peel(
    path: StrPath,
    *,
    occupied: str | float | None = None,
    threshold: int = 4,
    neighbours: int = 8,
    band: int | None = None,
    **common: Unpack[Common],
) -> Result[PeelSummary]:
    """Remove the occupied cells with fewer than `threshold` occupied neighbours, round by round."""
    own = {"occupied": occupied, "threshold": threshold, "neighbours": neighbours, "band": band}
    return _one("peel", path, **own, **common)


def regions(
    path: StrPath,
    *,
    connectivity: int = 4,
    nodata: str | float | None = None,
    band: int | None = None,
    **common: Unpack[Common],
) -> Result[RegionsSummary]:
    """Label the regions of equal cells, and measure their areas, perimeters and sides."""
    return _one("regions", path, connectivity=connectivity, nodata=nodata, band=band, **common)


def bingo(
    path: StrPath,
    *,
    win: str | Sequence[str] = ("rows", "columns"),
    masks: StrPath | None = None,
    need: int = 1,
    **common: Unpack[Common],
) -> Result[BingoSummary]:
    """Find when each board wins, with which line and with what score."""
    return _one("bingo", path, win=win, masks=masks, need=need, **common)


def connect(
    lake: StrPath | None = None, *, run: str | None = None, as_of: str | datetime | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection to the tables as they are now. It blocks no run, and sees no later one.

    With `run`, an id or its start, the pipelines' tables hold only that run. With `as_of`, they
    hold the runs that were current at that time, which is in UTC unless it has a zone.
    """
    connection, _ = catalog.connect(Lake.open(lake), run, as_of)
    return connection
