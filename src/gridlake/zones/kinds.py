"""Zones as a grid of their own that lies over a map, and zones as windows of a map."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridlake.base.dense import Array
from gridlake.readers.spool import Spool


@dataclass(frozen=True)
class Window:
    """The rows and columns of a map in which one zone lies. Either may be empty."""

    name: str
    rows: range
    cols: range  # those of a circle may go on past the rim, round the earth
    holds: Callable[[range], Array]  # for some of its rows, which cells are in the zone
    cells_beyond: int  # those that it would have past the map's rim
    site: str | None = None
    radius: float | None = None


def within(first: float, last: float, size: int) -> range:
    """The rows, or the columns, from `first` to `last` that a map of this size has."""
    return range(max(math.floor(first), 0), max(min(math.floor(last) + 1, size), 0))


@dataclass(frozen=True)
class Squares:
    size: int
    height: int
    width: int

    @cached_property
    def values(self) -> list[str | None]:
        rows, cols = (range(math.ceil(side / self.size)) for side in (self.height, self.width))
        return [None, *(f"{row}_{col}" for row in rows for col in cols)]

    @property
    def cells_beyond(self) -> Array:
        """By code from 1: the cells that each would have past the map's rim."""
        rows, cols = (
            np.minimum(side - np.arange(0, side, self.size), self.size)
            for side in (self.height, self.width)
        )
        return np.asarray(self.size**2 - np.outer(rows, cols).ravel())

    def codes(self, top: int, bottom: int) -> Array:
        row, col = (
            np.arange(*ends, dtype=np.int32) // self.size
            for ends in ((top, bottom), (0, self.width))
        )
        return row[:, None] * math.ceil(self.width / self.size) + (col + 1)


@dataclass(frozen=True)
class Spooled:
    values: list[str | None]
    spool: Spool

    def codes(self, top: int, bottom: int) -> Array:
        return self.spool.rows(top, bottom)
