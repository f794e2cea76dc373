"""The twin of regions/cores.sql: the cells that lie deep within their patch."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.steps.bands import Band
from gridlake.steps.run import Run
from gridlake.steps.step import step
from gridlake.transforms.dense import Array
from gridlake.transforms.regions.patches import BEYOND, OWN, READS, Patches


def _core_cells(patch: Array, depth: int) -> Array:
    """The patch of each core cell, in a grid with a halo of `depth` cells all round.

    Each round takes off the cells with a neighbour outside their patch, and one cell of halo.
    """
    for _ in range(depth):
        own = patch[OWN, OWN]
        patch = own * np.logical_and.reduce([own == patch[each] for each in BEYOND.values()])
    cells: Array = patch[patch > 0]
    return cells


def _write_band(run: Run, band: Band) -> pl.DataFrame:
    """Write the cores of the patches that lie within a band. Gives its share of the others'."""
    depth = run.tables.parameters["edge_depth"]
    patches = Patches(run.tables, band, halo=depth)
    counts = np.bincount(_core_cells(patches.grid, depth), minlength=patches.frame.height + 1)
    found = patches.frame.with_columns(core_cells=counts[1:]).filter(pl.col("core_cells") > 0)
    run.write("cores", found.filter(patches.lies_within), band.number)
    return found.filter(~patches.lies_within).select("region", "core_cells")


@step(reads=READS, writes=["cores"])
def cores(run: Run) -> None:
    bands = run.bands(*run.tables.shape, bytes_per_cell=200)
    shares = pl.concat(run.each("cores", partial(_write_band, run), bands))
    run.write_parts("cores", [shares.group_by("region").sum().sort("region")], len(bands))
