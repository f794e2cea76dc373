"""Loading a text input as the table `lines`, and the grid that a query cuts from those."""

import shutil
from collections.abc import Iterator

import polars as pl

from gridlake.base.errors import InputError
from gridlake.engine import cells, querying, step_lengths
from gridlake.engine.job import Job
from gridlake.engine.kept_inputs import KeptSource
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import ManifestUpdate
from gridlake.geo.georeference import Extent, Georeference
from gridlake.readers import placing
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.readers.text import exact_chunks
from gridlake.spec.model import Model
from gridlake.spec.options import GridOptions


def _frames(reading: Reading, encoding: str | None) -> Iterator[pl.DataFrame]:
    """Yield the lines that are not blank, in chunks. Blank lines separate the sections."""
    section = 0
    last_row = -2  # so that even row 0 follows a gap, and starts section 1
    for chunk in exact_chunks(reading, encoding):
        texts = chunk.texts()
        if chunk.first == 1:
            texts[0] = texts[0].removeprefix("\ufeff")  # the byte order mark
        lines = pl.DataFrame({"text": texts}).with_row_index("row", chunk.first - 1)
        lines = lines.filter(pl.col("text").str.strip_chars() != "").cast({"row": pl.Int64})
        if not lines.is_empty():
            follows_a_blank = pl.col("row") > pl.col("row").shift(fill_value=last_row) + 1
            lines = lines.with_columns(section=section + follows_a_blank.cum_sum())
            section, last_row = lines["section"][-1], lines["row"][-1]
            if last_row >= reading.limits.max_cells:
                limit = reading.limits.max_cells
                raise InputError(f"it has over {limit:,} lines; raise --max-cells")
            yield lines
    if not section:
        raise InputError("the file is empty", 1, 1)


def write(run: Run, source: Source, reading: Reading, encoding: str | None) -> None:
    """Write `lines` from the input's file, or from the run of a kept input."""
    if not isinstance(source, KeptSource):
        run.write_parts("lines", _frames(reading, encoding))
    elif "lines" in source.tables.parts:
        source.copy("lines", run)
    else:
        raise InputError("its file has gone, and its run did not keep its lines")


def write_parameters(run: Run, job: Job, height: int | None, width: int | None) -> None:
    """Write the one row of `parameters`: the job's options, a size, and no georeference."""
    size = {"height": height, "width": width}
    run.write_row("parameters", **job.option_values, **size, **Georeference().columns())


def load(run: Run, job: Job, options: GridOptions, source: Source) -> ManifestUpdate:
    """Write `lines` and `parameters`, for a pipeline that has no grid or cuts its own.

    `parameters` has no height and width until a grid is cut.
    """
    reading = source.reading(run.settings)
    reading.form["format"] = "lines"
    write(run, source, reading, options.encoding)
    write_parameters(run, job, None, None)
    return ManifestUpdate(form=reading.form, notes=reading.notes)


def cut_grid(run: Run, job: Job, table: Model) -> Grid:
    """Write `cells` by its query, fill in the cells that it leaves out, and return the grid."""
    querying.write_table(run, table)
    return complete_grid(run, job, table)


def complete_grid(run: Run, job: Job, table: Model) -> Grid:
    """Write `cells` again with a row for every cell, up to its greatest `row` and `col`.

    It also writes what follows from that size, `parameters` and any `step_lengths`, and returns the
    grid.
    """
    tables = run.refreshed().tables
    height_and_width = pl.max("row", "col").fill_null(0).clip(0) + 1
    sizes = tables.scan(table.name).select(pl.len(), height_and_width)
    count, height, width = sizes.collect().row(0)
    try:
        if count == 0:
            raise InputError("no rows")
        frames = tables.rows(table, "row", "col", "value")
        extent = Extent(height, width, Georeference())
        scratch = run.folder / "cut"
        grid = placing.grid_of(frames, extent, scratch, run.settings, cells.value_type(table))
    except InputError as error:
        raise InputError(f"{table.path} gives {error.cause}") from error
    shutil.rmtree(run.draft / table.name)
    cells.write_grid(run, table, grid)
    write_parameters(run, job, height, width)
    if "step_lengths" in run.pipeline.given:
        step_lengths.write(run, grid, Reading(run.folder, run.settings))
    return grid
