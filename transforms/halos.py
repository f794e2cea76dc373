"""Peeling a grid in bands, with the same rounds as if it were whole.

In one round a removal can only affect the next row. So a band that also sees k rows of each
neighbour, its *halo*, gets its own rows right for k rounds, while errors creep inwards from the
halo's outer edge. After k rounds the bands *exchange* the cells that still stand, and go on.

    ........   halo: k rows of the band above, peeled here too and then thrown away
    @@@.@@@@   the band's own rows
    ........   halo: k rows of the band below
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.transforms import peel
from gridlake.transforms.bands import Band

_LEAST_HALO = 16  # with fewer rounds to an exchange, the exchanges cost more than the peeling


@dataclass(frozen=True)
class Window:
    """A band with its halo, between two exchanges."""

    band: Band
    halo: int | None  # None for the only band, which runs to the end
    exchange: int  # from 0
    height: int  # of the grid
    width: int

    @property
    def top(self) -> int:
        return max(self.band.top - (self.halo or 0), 0)

    @property
    def bottom(self) -> int:
        return min(self.band.bottom + (self.halo or 0), self.height)

    def overlap(self, other: Band) -> tuple[int, int]:
        """The top and bottom of the rows that it takes from a band."""
        return max(other.top, self.top), min(other.bottom, self.bottom)


class BandCounts(NamedTuple):
    before: int
    accessible: int
    removed: int
    remaining: int
    last_round: int
    front: tuple[int, int] | None  # the top and last row that lost a cell just before the exchange


class Peeled(NamedTuple):
    removals: pl.DataFrame  # row, col and round, of the band's own cells
    standing: NDArray[Any]  # its own rows afterwards
    counts: BandCounts


def halo_rows(bands: list[Band]) -> int | None:
    """An eighth of a band, which costs little to peel twice, and never more than a whole band."""
    if len(bands) == 1:
        return None
    rows = bands[0].rows
    return min(max(rows // 8, _LEAST_HALO), rows)


def with_neighbours(bands: list[Band], band: Band) -> list[Band]:
    return bands[max(band.number - 1, 0) : band.number + 2]


def still_active(
    bands: list[Band], halo: int | None, last: Mapping[Band, BandCounts]
) -> list[Band]:
    """The bands that a front can reach before the next exchange. The others cannot change."""
    reached = set()
    for band, counts in last.items():
        if halo and counts.front:
            top, last_row = counts.front[0] - halo, counts.front[1] + halo
            near = with_neighbours(bands, band)
            reached |= {other for other in near if other.top <= last_row and other.bottom > top}
    return sorted(reached)


def _within_a_rim(window: Window, blocks: Iterable[NDArray[Any]]) -> pl.Series:
    filled = np.zeros((window.bottom - window.top + 2, window.width + 2), np.int8)
    row = 1
    for block in blocks:
        filled[row : row + len(block), 1:-1] = block
        row += len(block)
    return pl.Series(filled.ravel())


def peel_window(
    window: Window, blocks: Iterable[NDArray[Any]], rule: peel.Rule, each_round: Callable[[], None]
) -> Peeled:
    """Peel until the next exchange. `blocks` are the window's standing cells, top to bottom."""
    band, halo, stride = window.band, window.halo, window.width + 2
    filled = _within_a_rim(window, blocks)
    start, stop = ((row - window.top + 1) * stride for row in (band.top, band.bottom))
    before = int(filled[start:stop].sum())

    fronts = []
    for front in islice(peel.rounds(filled, stride, rule), halo):
        each_round()
        fronts.append(front.filter((front >= start) & (front < stop)) if halo else front)
    first_round = window.exchange * (halo or 0) + 1
    accessible = len(fronts[0]) if fronts and first_round == 1 else 0
    last_front = None
    if len(fronts) == halo and len(fronts[-1]):
        rows = (fronts[-1].cast(pl.Int64) // stride + (window.top - 1)).sort()
        last_front = rows[0], rows[-1]
    removed = peel.removals(fronts, first_round)
    del fronts

    standing = filled.scatter(removed["cell"], 0)[start:stop]
    counts = BandCounts(
        before=before,
        accessible=accessible,
        removed=removed.height,
        remaining=int(standing.sum()),
        last_round=removed["round"][-1] if removed.height else 0,
        front=last_front,
    )
    own_rows = standing.to_numpy().reshape(-1, stride)[:, 1:-1]
    return Peeled(peel.placed(removed, stride, window.top), own_rows, counts)
