"""What the grid pipelines share."""

from functools import partial

import polars as pl

from gridlake.readers.builder import Grid
from gridlake.steps.bands import Band
from gridlake.steps.run import Run
from gridlake.transforms import dense


def write_parameters(run: Run, grid: Grid, **rules: object) -> None:
    shape = {"height": grid.height, "width": grid.width}
    run.write_row("parameters", **rules, **shape, **grid.georeference.columns())


def _write_band(run: Run, grid: Grid, band: Band) -> None:
    codes = pl.Series(grid.codes(band.top, band.bottom).ravel())
    positions = dense.positions(band.top, band.rows, grid.width)
    value = dense.as_text(codes, grid.values)
    run.write("cells", {**positions, "value": value}, band.number)


def write_cells(run: Run, grid: Grid) -> None:
    """Store a grid as the long table `cells`."""
    bands = run.bands(grid.height, grid.width, bytes_per_cell=80, names=len(grid.values))
    run.each("cells", partial(_write_band, run, grid), bands)
