"""The Python API. docs/python.md shows it in use."""

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack

import duckdb

from gridlake.base.errors import GridlakeWarning, UsageError
from gridlake.engine import arrays, inputs, pipelines
from gridlake.engine.arrays import InMemory
from gridlake.engine.job import Level, Observer
from gridlake.engine.results import (
    BingoSummary,
    Failure,
    Outcome,
    PeelSummary,
    RegionsSummary,
    Result,
    WindowsSummary,
)
from gridlake.flows.launch import launch
from gridlake.geo import systems
from gridlake.lake import catalog
from gridlake.lake.store import Lake, locate
from gridlake.project.definition import Project, one_off_name
from gridlake.spec.model import RESERVED, Pipeline
from gridlake.spec.options import CLASSES, Engine, StrPath


class Common(TypedDict, total=False):
    """The options of every pipeline. Each is the command's flag of the same name."""

    lake: StrPath | None
    job: str | None
    input_format: str
    encoding: str | None
    engine: Engine
    audit: bool
    force: bool
    timeout: float | None
    prefect: bool
    memory: int | str | None
    band_rows: int | None
    dask: str | None
    dask_timeout: int
    settle: float
    max_cells: int
    max_values: int
    max_value_length: int
    max_line_length: int | str
    max_unpacked: int | str
    store: str | Sequence[str]
    checks: StrPath | Sequence[StrPath]
    on_missing: Literal["keep", "retire"] | None
    retain: str | None


class CommonToGrids(Common, total=False):
    """The further options of a grid. `name` and `transform` are for no file."""

    header: bool | None
    row_labels: bool | None
    columns: str | Sequence[str] | None
    name: str | None  # its `input`
    transform: Any  # rasterio's Affine, or its six numbers
    crs: Any  # well-known text, a code such as EPSG:32617, or a CRS of rasterio or pyproj


class _Notes(Observer):
    """Keeps the notes, to raise them as warnings in the caller's own thread."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def tell(self, level: Level, text: str) -> None:
        if level in ("note", "warning"):
            self.texts.append(text)

    def finished(self, outcome: Outcome) -> None:
        if isinstance(outcome, Result):
            self.texts += [f"{outcome.input}: {note}" for note in outcome.notes]

    def warn(self) -> None:
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals is globals():  # up to the caller's line
            frame, level = frame.f_back, level + 1
        for text in self.texts:
            warnings.warn(text, GridlakeWarning, stacklevel=level)


def _as_keys(options: dict[str, Any], lake: StrPath | None, stack: ExitStack) -> dict[str, Any]:
    """The options as a config could give them, with other libraries' objects as text or files."""
    keys = dict(options)
    if hasattr(keys.get("crs"), "to_wkt"):
        keys["crs"] = systems.as_wkt(keys["crs"])
    if isinstance(keys.get("classes"), Mapping):
        keys["classes"] = CLASSES.checked("classes", keys["classes"])
    if hasattr(keys.get("zones"), "__array__"):
        folder = stack.enter_context(Lake.create(lake).workspace())
        keys["zones"] = arrays.save_zones(keys["zones"], folder)
    return keys


def batch(
    pipeline: StrPath,
    paths: StrPath | Iterable[StrPath],
    *,
    lake: StrPath | None = None,
    job: str | None = None,
    **options: Any,
) -> list[Result[Any] | Failure]:
    """Run a pipeline on files, folders and patterns. A bad input gives a Failure, not an error.

    `pipeline` is a built-in's name, or a folder.
    """
    return _batch(pipelines.find(pipeline), paths, options | {"lake": lake, "job": job})


def _batch(
    found: Pipeline, paths: StrPath | Iterable[StrPath], given: dict[str, Any]
) -> list[Outcome]:
    options = dict(given)
    lake, job = options.pop("lake", None), options.pop("job", None)
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    root = locate(lake)
    job = one_off_name(root, found.name, job)
    with ExitStack() as stack:
        keys, notes = _as_keys(options, lake, stack), _Notes()
        only_job = pipelines.job_of(found, job, [os.fspath(path) for path in listed], keys)
        outcomes = launch(Project(root, [only_job]), notes).outcomes
    notes.warn()
    return outcomes


def _one(pipeline: Pipeline, path: object, /, **options: Any) -> Result[Any]:
    if not isinstance(path, str | os.PathLike) or inputs.is_many(os.fspath(path)):
        called = pipeline.name if pipeline.name in RESERVED else "apply"
        raise UsageError(f"{called}() takes one file; for several, call gridlake.batch()")
    outcome = _batch(pipeline, path, options)[0]  # any others are of inputs that the job keeps
    if isinstance(outcome, Failure):
        raise outcome.error
    return outcome


def _one_grid(pipeline: Pipeline, grid: object, /, **options: Any) -> Result[Any]:
    name, transform = options.pop("name", None), options.pop("transform", None)
    if name is None and transform is None:
        grid = arrays.file_of(grid) or grid
    if not arrays.is_in_memory(grid):
        if name is not None or transform is not None:
            raise UsageError("name and transform are for an array or a frame, not for a file")
        return _one(pipeline, grid, **options)
    crs = options.pop("crs", None)
    with Lake.create(options.get("lake")).workspace() as folder:
        return _one(pipeline, arrays.save(grid, name, transform, crs, folder), **options)


def apply(folder: StrPath, input: StrPath | InMemory, /, **options: Any) -> Result[Any]:
    """Run the pipeline in a folder, or the built-in `paths`, on a grid given as for `regions`.

    `options` are those of its parameters.sql, and the flags of the command.
    """
    return _one_grid(pipelines.to_apply(folder), input, **options)


def peel(
    path: StrPath | InMemory,
    *,
    occupied: str | float | None = None,
    threshold: int = 4,
    neighbours: int = 8,
    band: int | str | None = None,
    nodata: str | float | Sequence[str | float] | None = None,
    classes: StrPath | Mapping[Any, Any] | None = None,
    **common: Unpack[CommonToGrids],
) -> Result[PeelSummary]:
    """Remove the occupied cells with fewer than `threshold` occupied neighbours, round by round.

    `path` is a file, an open raster, a 2-D array, or a frame with the columns row, col and value.
    """
    own = {"occupied": occupied, "threshold": threshold, "neighbours": neighbours, "band": band}
    return _one_grid(pipelines.find("peel"), path, nodata=nodata, classes=classes, **own, **common)


def regions(
    path: StrPath | InMemory,
    *,
    connectivity: int = 4,
    nodata: str | float | Sequence[str | float] | None = None,
    band: int | str | None = None,
    metrics: bool = False,
    edge_depth: int | str = 1,
    classes: StrPath | Mapping[Any, Any] | None = None,
    zones: StrPath | arrays.ArrayLike | None = None,
    zone_field: str | None = None,
    zone_size: int | None = None,
    zone_layer: str | None = None,
    radius: float | str | Sequence[float] | None = None,
    cut_out: bool = False,
    border: bool = False,
    planar: bool = False,
    all_classes: bool = False,
    **common: Unpack[CommonToGrids],
) -> Result[RegionsSummary]:
    """Label the regions of equal cells, and measure their areas, perimeters and sides.

    `path` is a file, an open raster, a 2-D array, or a frame with the columns row, col and value.
    """
    own = {"connectivity": connectivity, "nodata": nodata, "band": band}
    measuring = {"metrics": metrics, "edge_depth": edge_depth, "classes": classes}
    measuring |= {"planar": planar, "all_classes": all_classes}
    zoning = {"zones": zones, "zone_field": zone_field, "zone_size": zone_size}
    places = {"zone_layer": zone_layer, "radius": radius, "cut_out": cut_out, "border": border}
    found = pipelines.find("regions")
    return _one_grid(found, path, **own, **measuring, **zoning, **places, **common)


def windows(
    path: StrPath | InMemory,
    *,
    radius: float | str | Sequence[float] | None = None,
    value: str | float | Sequence[str | float] | None = None,
    step: int = 1,
    square: bool = False,
    nodata: str | float | Sequence[str | float] | None = None,
    band: int | str | None = None,
    classes: StrPath | Mapping[Any, Any] | None = None,
    planar: bool = False,
    all_classes: bool = False,
    **common: Unpack[CommonToGrids],
) -> Result[WindowsSummary]:
    """Measure the landscape within each `radius`, in metres, of each cell.

    `path` is given as for `regions`.
    """
    own = {"radius": radius, "value": value, "step": step, "square": square}
    reading = {"nodata": nodata, "band": band, "classes": classes}
    trusting = {"planar": planar, "all_classes": all_classes}
    return _one_grid(pipelines.find("windows"), path, **own, **reading, **trusting, **common)


def bingo(
    path: StrPath,
    *,
    win: str | Sequence[str] = ("rows", "columns"),
    masks: StrPath | None = None,
    need: int = 1,
    blank: str | int | None = None,
    free: str | int | None = None,
    card: str | Sequence[int] | None = None,
    cards: StrPath | None = None,
    **common: Unpack[Common],
) -> Result[BingoSummary]:
    """Find when each board wins, with which line and with what score."""
    own = {"win": win, "masks": masks, "need": need, "blank": blank, "free": free, "card": card}
    return _one(pipelines.find("bingo"), path, cards=cards, **own, **common)


def connect(
    lake: StrPath | None = None, *, run: str | None = None, as_of: str | datetime | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection to the tables as they are now. It blocks no run, and sees no later one.

    With `run`, an id or its start, the pipelines' tables hold only that run. With `as_of`, they
    hold the runs that were current at that time, which is in UTC unless it has a zone.
    """
    connection, _ = catalog.connect(Lake.open(lake), run, as_of)
    return connection
