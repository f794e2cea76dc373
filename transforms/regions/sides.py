"""The twin of regions/sides.sql.

A side that may go on in another band is left *open*. A walk down the bands then closes those, and
holds only one seam at a time.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array, divided
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved, SavedList
from gridlake.engine.steps import step
from gridlake.transforms.regions.fences import facing_column
from gridlake.transforms.regions.patches import AFTER, BEFORE, OWN, labels_of


def _stretches(here: Array, beyond: Array) -> dict[str, Array]:
    """The unbroken fences along each row, or *track*. A track has a cell of halo at each end."""
    fence = (here != beyond) & (here > 0)
    joined = fence[:, 1:] & fence[:, :-1] & (here[:, 1:] == here[:, :-1])
    inner = fence[:, OWN]
    starts, ends = inner & ~joined[:, :-1], inner & ~joined[:, 1:]
    starts[:, 0], ends[:, -1] = inner[:, 0], inner[:, -1]
    first, size = np.flatnonzero(starts), inner.shape[1]
    length = np.flatnonzero(ends) - first + 1
    track, position = divided(first, size)
    return {
        "track": track,
        "position": position,
        "region": here.take(first + 2 * track + 1),
        "length": length,
        "continued": (position == 0) & joined[:, 0].take(track),
        "goes_on": (position + length == size) & joined[:, -1].take(track),
    }


def _write_band(run: Run, band: Band) -> Saved[pl.DataFrame]:
    """Write the sides that lie within a band. Gives the open parts of those that cross a seam."""
    labels = labels_of(run.tables, band)
    turned, frames = np.ascontiguousarray(labels.T), []
    for facing, grid, beyond, row, col in (
        ("north", labels, BEFORE, "track", "position"),
        ("east", turned, AFTER, "position", "track"),
        ("south", labels, AFTER, "track", "position"),
        ("west", turned, BEFORE, "position", "track"),
    ):
        stretches = _stretches(grid[OWN], grid[beyond])
        place = {"row": stretches.pop(row) + band.top, "col": stretches.pop(col)}
        frames.append(
            pl.DataFrame({**place, "facing": facing_column(facing, len(place["row"])), **stretches})
        )
    every = pl.concat(frames)
    is_open = every["continued"] | every["goes_on"]
    run.write("sides", every.filter(~is_open), band.number)
    return run.save(every.filter(is_open))


def _crossing(open_parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join the open parts of each band, top to bottom."""
    carried: list[pl.DataFrame] = []
    for parts in open_parts:
        longer = (
            pl.concat([*carried, parts.filter("continued")])
            .group_by("col", "facing")
            .agg(pl.first("row", "region", "continued"), pl.sum("length"), pl.last("goes_on"))
            .select(parts.columns)
        )
        yield longer.filter(~pl.col("goes_on"))
        carried = [longer.filter("goes_on"), parts.filter(~pl.col("continued"))]


@step(reads=["labels", "parameters"], writes=["sides"])
def sides(run: Run) -> None:
    bands = run.bands(*run.tables.shape, bytes_per_cell=300)
    open_parts = run.map("sides", partial(_write_band, run), bands)
    run.write_parts("sides", _crossing(SavedList(open_parts)), first_part=len(bands))
