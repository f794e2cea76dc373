"""The twin of regions/fences.sql."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import divided
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.transforms.regions.patches import BEYOND, OWN, labels_of

_FACING = pl.Enum(list(BEYOND))


def facing_column(name: str, rows: int) -> pl.Series:
    return pl.Series([name], dtype=_FACING).new_from_index(0, rows)


def _write_band(run: Run, band: Band) -> None:
    labels = labels_of(run.tables, band)
    here, frames = np.ascontiguousarray(labels[OWN, OWN]), []
    for facing, beyond in BEYOND.items():
        at = np.flatnonzero((here != labels[beyond]) & (here > 0))
        row, col = divided(at, here.shape[1])
        columns = {"row": row + band.top, "col": col, "facing": facing_column(facing, len(at))}
        frames.append(pl.DataFrame({**columns, "region": here.take(at)}))
    run.write("fences", pl.concat(frames, rechunk=True), band.number)


@step(reads=["labels", "parameters"], writes=["fences"])
def fences(run: Run) -> None:
    run.map("fences", partial(_write_band, run), run.bands(*run.tables.shape, bytes_per_cell=250))
