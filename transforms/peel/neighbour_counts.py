"""The twin of peel/neighbour_counts.sql."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.base import dense
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.transforms.peel import fronts


def _count_band(run: Run, band: Band) -> None:
    rules = run.tables.parameters
    is_occupied = pl.col("value").eq_missing(rules["occupied"])
    filled = run.tables.grid("cells", is_occupied, band)
    counts = fronts.neighbour_counts(filled.view(np.int8), rules["neighbours"])
    cells = {**dense.positions(band.top, band.rows, rules["width"]), "neighbours": counts.ravel()}
    occupied = pl.DataFrame(cells).filter(filled[1:-1, 1:-1].ravel())
    run.write("neighbour_counts", occupied, band.number)


@step(reads=["cells", "parameters"], writes=["neighbour_counts"])
def neighbour_counts(run: Run) -> None:
    bands = run.bands(*run.tables.shape, bytes_per_cell=100)
    run.map("neighbour_counts", partial(_count_band, run), bands)
