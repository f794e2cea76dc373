"""What the grid pipelines share."""

from functools import partial
from typing import Any

import polars as pl

from gridlake.readers.builder import Grid
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.run import Run
from gridlake.transforms import dense
from gridlake.transforms.bands import Band

_BYTES_PER_CELL = 80


def write_parameters(run: Run[Any], grid: Grid, **rules: object) -> None:
    shape = {"height": grid.height, "width": grid.width}
    run.write_row("parameters", **rules, **shape, **grid.georeference.columns())


def _write_cells(run: Run[Any], grid: Grid, band: Band) -> None:
    codes = pl.Series(grid.codes(band.top, band.bottom).ravel())
    positions = dense.positions(band.top, band.rows, grid.width)
    value = dense.as_text(codes, grid.values)
    run.write("cells", {**positions, "value": value}, band.number)


def cells(run: Run[Any], executor: Executor, grid: Grid) -> None:
    """The step that stores a grid as the long table `cells`."""
    cut = bands.cut(run, grid.height, grid.width, _BYTES_PER_CELL, 2 * bands.CACHED_CELLS)
    executor.each(run, "cells", partial(_write_cells, run, grid), cut)
