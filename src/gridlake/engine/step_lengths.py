"""Writing the table `step_lengths`, by which any pipeline can measure in metres.

A *step* here is a move from a cell to one of its eight neighbours.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.engine import ground_scale
from gridlake.engine.run import Run
from gridlake.geo import distortion
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading


def _lengths(extent: Extent, down: int, across: int) -> Array:
    """Return one step's length from each row, in metres. NaN if the cells' size is unknown."""
    rows = np.arange(extent.height)
    if graticule := extent.graticule:
        latitudes = (graticule.reduced_latitudes(rows + 0.5 + offset) for offset in (0, down))
        longitudes_apart = np.full(extent.height, across * graticule.radians_per_col)
        return graticule.ellipsoid.distance(longitudes_apart, *latitudes)
    if extent.georeference.metres_per_unit is None:
        return np.full(extent.height, np.nan)
    x, y = (across, down) @ extent.georeference.ground_steps
    return np.full(extent.height, np.hypot(x, y))


def write(run: Run, grid: Grid, reading: Reading) -> None:
    """Write `step_lengths`, with a row for each row of the grid and each of eight directions."""
    scale, caveat = ground_scale.assess(grid, reading)
    on_the_ground = ground_scale.with_scale(grid, scale).extent
    if not caveat:
        caveat = distortion.doubt_of_distances(on_the_ground.georeference, "a step's length")
    on_the_plane = replace(grid.extent, georeference=replace(grid.georeference, is_planar=True))
    frames = [
        pl.DataFrame({"row": np.arange(grid.height)}).with_columns(
            down=down,
            across=across,
            metres=pl.lit(None, pl.Float64) if caveat else _lengths(on_the_ground, down, across),
            planar_metres=pl.Series(_lengths(on_the_plane, down, across)).fill_nan(None),
            caveat=pl.lit(caveat, pl.String),
        )
        for down, across in product((-1, 0, 1), repeat=2)
        if down or across
    ]
    run.write("step_lengths", pl.concat(frames).sort("row", "down", "across"))
