"""The steps that the grid pipelines share."""

from typing import Any

import polars as pl

from gridlake.readers.canvas import Grid
from gridlake.runner import bands
from gridlake.runner.bands import Band
from gridlake.runner.run import Run
from gridlake.runner.steps import Executor, Step
from gridlake.transforms import dense

_BYTES_PER_CELL = 80


def keep(run: Run[Any], grid: Grid, **rules: object) -> None:
    """Hand a loaded grid to the later steps, and store the run's parameters."""
    run.stash("loaded", grid)
    shape = {"height": grid.height, "width": grid.width}
    run.write_row("parameters", **rules, **shape, **grid.georeference.columns())


def values_of(grid: Grid) -> pl.Series:
    return pl.Series(grid.values, dtype=pl.String)


def write_cells(run: Run[Any], band: Band) -> None:
    grid: Grid = run.fetch("loaded")
    codes = pl.Series(grid.codes(band.top, band.bottom).ravel())
    cells = dense.positions(band.top, band.rows, grid.width)
    value = dense.as_text(codes, values_of(grid))
    run.write("cells", pl.DataFrame({**cells, "value": value}), band.number)


def _cells(run: Run[Any], executor: Executor) -> None:
    grid: Grid = run.fetch("loaded")
    cut = bands.cut(run, grid.height, grid.width, _BYTES_PER_CELL, 2 * bands.CACHED_CELLS)
    executor.each(run, "cells", write_cells, cut)


CELLS = Step("cells", _cells)
