"""Loading a grid into `cells` and `parameters`.

`load` is the first step of a pipeline that has no loader of its own, and the built-ins' loaders
share the other functions. A *fill* is a value such as -9999, which rasters use for missing cells.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.engine import cells, lines, step_lengths
from gridlake.engine.bands import check_budget
from gridlake.engine.call_inputs import CalledSource
from gridlake.engine.job import Job
from gridlake.engine.kept_inputs import KeptSource
from gridlake.engine.run import Run
from gridlake.engine.source import LOST_PLACE, Source
from gridlake.engine.steps import ManifestUpdate, Step, steps_in
from gridlake.readers.builder import Grid
from gridlake.readers.classes import (
    Classes,
    Entry,
    as_a_surface,
    first_doubt,
    first_fill,
    read_classes,
)
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import Check
from gridlake.spec.model import Model
from gridlake.spec.options import ApplyOptions, GridOptions


def parameters(options: GridOptions) -> dict[str, Any]:
    """Return a grid's options as a manifest keeps them.

    The classes stand in place of their file's name, so that editing the file changes the result.
    """
    classes = None if options.classes is None else read_classes(options.classes, options.encoding)
    return asdict(options) | {"classes": classes}


def class_entries(job: Job) -> list[Entry]:
    """Return the entries of the job's `--classes` file, which are none if it has no such file."""
    return [Entry(*entry) for entry in job.parameters["classes"] or ()]


def unused_nodata_notes(grid: Grid) -> Sequence[str]:
    """Return a note for each no-data value that was asked for, and that no cell has."""
    return [f"no cell has the no-data value {quoted(value)}" for value in grid.unused_nodata]


def refuse_fill(classes: Classes, options: GridOptions) -> None:
    """Raise InputError if a cell has a usual fill that the raster does not declare as no-data.

    A user's SQL may take any number for a value, so only the surest fills are refused.
    """
    if isinstance(options, ApplyOptions) and options.all_classes:
        return
    fill = first_fill(classes.grid, classes.listing)
    if fill is None:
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
    """Read a source's grid, and group its values into the job's classes if it has any."""
    value_type = cells.value_type(run.pipeline.tables["cells"])
    if isinstance(source, KeptSource):
        return source.grid(reading, run.folder, options, check, value_type)
    entries = class_entries(job)
    grid = source.grid(reading, run.folder, options, check, "varchar" if entries else value_type)
    reading.notes += unused_nodata_notes(grid)
    classes = Classes(grid, entries)
    if refuses_fills:
        refuse_fill(classes, options)
    return classes.applied(reading.notes) if classes.entries else grid


def why_not_classes(classes: Classes) -> str | None:
    """Return why a grid's values may not all be classes, with advice, or else None."""
    if not classes.entries and (surface := as_a_surface(classes.grid)):
        return (
            f"{surface}, so it is a surface and hardly a map of classes. Group them into ranges "
            "with --classes. If each is a class, give --all-classes"
        )
    doubt = first_doubt(classes.grid, "class", classes.listing)
    if doubt is None:
        return None
    value, cell = doubt
    return (
        f"{cell}. If it marks missing cells, give --nodata {value}. "
        "If it is a class, list it in --classes, or give --all-classes"
    )


def write_parameters(run: Run, grid: Grid, /, **rules: object) -> None:
    """Write the one row of `parameters`: the `rules`, and the grid's size and georeference."""
    shape = {"height": grid.height, "width": grid.width}
    run.write_row("parameters", **rules, **shape, **grid.georeference.columns())


def load(run: Run, job: Job, options: GridOptions, source: Source) -> tuple[Grid, ManifestUpdate]:
    """Read the input's grid and write `parameters`, for a pipeline with no loader of its own.

    It also writes `lines` and `step_lengths`, if the pipeline reads them.
    """
    reading = source.reading(run.settings)
    grid = read(run, job, options, source, reading, refuses_fills=True)
    memory = run.settings.memory
    reading.notes += check_budget(memory, grid.height, grid.width, cells.BYTES_PER_CELL)
    write_parameters(run, grid, **job.option_values)
    if run.pipeline.reads_lines:
        lines.write(run, source, source.reading(run.settings), options.encoding)
    if "step_lengths" in run.pipeline.given:
        step_lengths.write(run, grid, reading)
    if grid.palette:
        reading.form["palette"] = grid.palette
    if reading.lost_place:
        reading.form[LOST_PLACE] = reading.lost_place
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


def _write_cells(run: Run, source: Source, grid: Grid, table: Model) -> None:
    if isinstance(source, CalledSource) and source.has_the_same_cells:
        source.link_cells(run)
        cells.check_constraints(run, table)
    else:
        cells.write_grid(run, table, grid)


CELLS = Step(_write_cells, reads=(), writes=["cells"], table="cells")


def with_steps_in(module: str) -> list[Step]:
    """Return the steps of a built-in that reads a grid: `CELLS`, and those of its loader module."""
    return [CELLS, *steps_in(module)]
