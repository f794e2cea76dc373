"""The table `step_lengths`, by which any folder can measure in metres."""

from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.engine import places
from gridlake.engine.run import Run
from gridlake.geo import distortion
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading


def _lengths(extent: Extent, down: int, across: int) -> Array:
    """Those of one step from each row, in metres. NaN if the map does not tell its cells' size."""
    rows = np.arange(extent.height)
    if graticule := extent.graticule:
        ends = (graticule.reduced_latitudes(rows + 0.5 + offset) for offset in (0, down))
        apart = np.full(extent.height, across * graticule.radians_per_col)
        return graticule.ellipsoid.distance(apart, *ends)
    if extent.georeference.metres_per_unit is None:
        return np.full(extent.height, np.nan)
    return np.full(extent.height, np.hypot(*((across, down) @ extent.georeference.ground_steps)))


def write(run: Run, grid: Grid, reading: Reading) -> None:
    scale, caveat = places.assess(grid, reading)
    on_the_ground = places.with_scale(grid, scale).extent
    caveat = caveat or distortion.doubt_of_distances(on_the_ground.georeference, "a step's length")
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
