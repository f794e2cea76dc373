"""The Python API. docs/python.md shows it in use."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import datetime
from typing import Any, TypeVar

import duckdb

from gridlake.base.errors import GridlakeWarning, UsageError
from gridlake.engine import arrays, inputs, job_setup, pipelines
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
from gridlake.spec.options import (
    CLASSES,
    BingoOptions,
    GridOptions,
    Option,
    Options,
    PeelOptions,
    RegionsOptions,
    Settings,
    StrPath,
    WindowsOptions,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_WHERE = {
    "lake": "The lake's folder. Default: as for the commands.",
    "job": "Keeps the results apart under this name.",
}
_OF_AN_ARRAY = {
    "name": "For an array or a frame: its `input`.",
    "transform": "For an array or a frame: rasterio's Affine, or its six numbers.",
}


def _default_of(option: Option) -> object:
    """An option's default in Python's spelling, in which "rows,columns" is a tuple."""
    if option.default is None:
        return None
    value = option.kind.parse(option.default)
    return tuple(value) if isinstance(value, list) else value


def _with_keywords_of(options: type[Options]) -> Callable[[Function], Function]:
    """Show the declared options in a function's signature and docstring, in place of **options.

    Each option is declared once, in spec/options.py, and is checked when the job is made.
    """
    declared = [*options.declared(), *Settings.declared()]
    further = _WHERE | (_OF_AN_ARRAY if issubclass(options, GridOptions) else {})
    defaults = {option.name: _default_of(option) for option in declared} | dict.fromkeys(further)
    helps = {option.name: option.help for option in declared} | further

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
        ]
        parameters = [signature.parameters["path"], *keywords]
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        lines = (f"{name}: {help}" for name, help in helps.items())
        function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *lines])
        return function

    return decorate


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
    pipeline: Pipeline, paths: StrPath | Iterable[StrPath], given: dict[str, Any]
) -> list[Outcome]:
    options = dict(given)
    lake = options.pop("lake", None)
    root = locate(lake)
    job_name = one_off_name(root, pipeline.name, options.pop("job", None))
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    notes = _Notes()
    with ExitStack() as stack:
        keys = _as_keys(options, lake, stack)
        job = job_setup.job_of(pipeline, job_name, [os.fspath(path) for path in paths], keys)
        outcomes = launch(Project(root, [job]), notes).outcomes
    notes.warn()
    return outcomes


def _one(pipeline: Pipeline, path: object, /, **options: Any) -> Result[Any]:
    if not isinstance(path, str | os.PathLike) or inputs.may_name_many_files(os.fspath(path)):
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


@_with_keywords_of(PeelOptions)
def peel(path: StrPath | InMemory, **options: Any) -> Result[PeelSummary]:
    """Remove the occupied cells with fewer than `threshold` occupied neighbours, round by round.

    `path` is a file, an open raster, a 2-D array, or a frame with the columns row, col and value.
    """
    return _one_grid(pipelines.find("peel"), path, **options)


@_with_keywords_of(RegionsOptions)
def regions(path: StrPath | InMemory, **options: Any) -> Result[RegionsSummary]:
    """Label the regions of equal cells, and measure their areas, perimeters and sides.

    `path` is a file, an open raster, a 2-D array, or a frame with the columns row, col and value.
    """
    return _one_grid(pipelines.find("regions"), path, **options)


@_with_keywords_of(WindowsOptions)
def windows(path: StrPath | InMemory, **options: Any) -> Result[WindowsSummary]:
    """Measure the landscape within each `radius`, in metres, of each cell.

    `path` is given as for `regions`.
    """
    return _one_grid(pipelines.find("windows"), path, **options)


@_with_keywords_of(BingoOptions)
def bingo(path: StrPath, **options: Any) -> Result[BingoSummary]:
    """Find when each board wins, with which line and with what score."""
    return _one(pipelines.find("bingo"), path, **options)


def connect(
    lake: StrPath | None = None, *, run: str | None = None, as_of: str | datetime | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection to the tables as they are now. It blocks no run, and sees no later one.

    With `run`, an id or its start, the pipelines' tables hold only that run. With `as_of`, they
    hold the runs that were current at that time, which is in UTC unless it has a zone.
    """
    connection, _ = catalog.connect(Lake.open(lake), run, as_of)
    return connection
