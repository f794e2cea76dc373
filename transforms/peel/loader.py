"""peel: remove the accessible cells of a grid, round by round."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.text import quoted
from gridlake.engine import grids
from gridlake.engine.bands import check_budget
from gridlake.engine.job import Job, Loader
from gridlake.engine.results import PeelSummary
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import ManifestUpdate, step
from gridlake.engine.stored_runs import Raster, StoredRun, Window
from gridlake.readers.builder import Grid
from gridlake.spec.options import PeelOptions
from gridlake.transforms.peel.removals import BYTES_PER_CELL

EMPTY, SURVIVOR = -1, 0


def _rolls_only(nodata: Sequence[str], value: str) -> str | None:
    if value in ("@", ".", *nodata):
        return None
    return f"unknown symbol {quoted(value)}; use @ and . or name the occupied value with --occupied"


@step(writes=["parameters"])
def load(run: Run, job: Job, options: PeelOptions, source: Source) -> tuple[Grid, ManifestUpdate]:
    reading = source.reading(run.settings)
    is_a_puzzle = options.occupied is None
    check = partial(_rolls_only, options.nodata_values) if is_a_puzzle else None
    grid = grids.read(run, job, options, source, reading, check)
    occupied = options.occupied or "@"
    if options.classes is None:
        occupied = grid.spelling(occupied)
    if not is_a_puzzle and occupied not in grid.values:
        reading.notes.append(f"no cell has the occupied value {quoted(occupied)}")
    reading.notes += check_budget(
        run.settings.memory, grid.height, grid.width, BYTES_PER_CELL, least_rows=5
    )
    grids.write_parameters(
        run, grid, occupied=occupied, threshold=options.threshold, neighbours=options.neighbours
    )
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


def rounds_in(run: StoredRun, window: Window) -> Array:
    """The round that removes each cell, or SURVIVOR or EMPTY."""
    occupied = run.tables.scan("cells").filter(pl.col("value") == run.tables.parameters["occupied"])
    standing = run.laid_out(occupied, pl.lit(SURVIVOR), window, EMPTY)
    removed = run.laid_out(run.tables.scan("removals"), pl.col("round"), window, EMPTY)
    return np.where(removed == EMPTY, standing, removed)


def _rasters(run: StoredRun) -> list[Raster]:
    return [Raster("round", "int32", EMPTY, partial(rounds_in, run))]


LOADER = Loader(
    PeelOptions,
    PeelSummary,
    grids.with_steps_in(__name__),
    grids.parameters,
    answers=("accessible", "removed"),
    rasters=_rasters,
)
