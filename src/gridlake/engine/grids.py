"""Loading a grid into `cells` and `parameters`: for a user's pipeline, and in part for ours."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import polars as pl

from gridlake.base import dense
from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.engine.job import Job, Loader
from gridlake.engine.kept import KeptSource
from gridlake.engine.results import Figures
from gridlake.engine.run import Band, ManifestUpdate, Run, Step, check_budget, step, steps_in
from gridlake.engine.source import Source
from gridlake.readers.builder import Check, Grid
from gridlake.readers.classes import (
    Classes,
    Entry,
    as_a_surface,
    first_doubt,
    first_fill,
    read_classes,
)
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading
from gridlake.spec.options import ApplyOptions, GridOptions

_BYTES_PER_CELL = 80


def parameters(options: GridOptions) -> dict[str, Any]:
    """With the classes in place of their file's name, so that editing it changes the result."""
    classes = None if options.classes is None else read_classes(options.classes, options.encoding)
    return asdict(options) | {"classes": classes}


def entries_of(job: Job) -> list[Entry]:
    return [Entry(*each) for each in job.parameters["classes"] or ()]


def unused_nodata(grid: Grid) -> Sequence[str]:
    return [f"no cell has the no-data value {quoted(each)}" for each in grid.unused_nodata]


def _refuse_fill(table: Classes, options: GridOptions) -> None:
    """A user's SQL may take any number for a value, so only the surest fills are refused."""
    if isinstance(options, ApplyOptions) and options.all_classes:
        return
    if (fill := first_fill(table.grid, table.listing)) is None:
        return
    value, cell = fill
    advice = "give --all-classes"
    if not isinstance(options, ApplyOptions):
        advice = f"rename the pipeline's own option all_classes, and {advice}"
    raise InputError(
        f"{cell} is a usual fill, which the raster does not declare. If it marks missing cells, "
        f"give --nodata {value}. If it is a value like the others, {advice}"
    )


def read(
    run: Run,
    job: Job,
    options: GridOptions,
    source: Source,
    reading: Reading,
    check: Check | None = None,
    refuses_fills: bool = False,
) -> Grid:
    """The grid in its classes."""
    if isinstance(source, KeptSource):
        return source.grid(run, options, check)
    grid = read_grid(reading, run.folder, options, check=check)
    reading.notes += unused_nodata(grid)
    table = Classes(grid, entries_of(job))
    if refuses_fills:
        _refuse_fill(table, options)
    return table.applied(reading.notes) if table.entries else grid


def doubt_of_values(table: Classes) -> str | None:
    if not table.entries and (surface := as_a_surface(table.grid)):
        return (
            f"{surface}, so it is a surface and hardly a map of classes. Group them into ranges "
            "with --classes. If each is a class, give --all-classes"
        )
    if (doubt := first_doubt(table.grid, "class", table.listing)) is None:
        return None
    value, cell = doubt
    return (
        f"{cell}. If it marks missing cells, give --nodata {value}. "
        "If it is a class, list it in --classes, or give --all-classes"
    )


def write_parameters(run: Run, grid: Grid, /, **rules: object) -> None:
    shape = {"height": grid.height, "width": grid.width}
    run.write_row("parameters", **rules, **shape, **grid.georeference.columns())


@step(writes=["parameters"])
def load(run: Run, job: Job, options: GridOptions, source: Source) -> tuple[Grid, ManifestUpdate]:
    reading = source.reading(run.settings)
    grid = read(run, job, options, source, reading, refuses_fills=True)
    reading.notes += check_budget(run.settings.memory, grid.height, grid.width, _BYTES_PER_CELL)
    write_parameters(run, grid, **job.own_values)
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


def _write_band(run: Run, grid: Grid, band: Band) -> None:
    codes = pl.Series(grid.codes(band.top, band.bottom).ravel())
    positions = dense.positions(band.top, band.rows, grid.width)
    value = dense.as_text(codes, grid.values)
    run.write("cells", {**positions, "value": value}, band.number)


@step(writes=["cells"])
def cells(run: Run, grid: Grid) -> None:
    """Store a grid as the long table `cells`."""
    bands = run.bands(grid.height, grid.width, _BYTES_PER_CELL, names=len(grid.values))
    run.each("cells", partial(_write_band, run, grid), bands)


LOADER = Loader(ApplyOptions, Figures, steps_in(__name__), parameters)


def with_steps_in(module: str) -> list[Step]:
    """The steps of a built-in that reads a grid. Its own `load` takes the place of this one."""
    return [*LOADER.steps, *steps_in(module)]
