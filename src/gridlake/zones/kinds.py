"""The zones of a map's cells."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gridlake.readers.spool import Spool

Array = NDArray[Any]


class Zones(Protocol):
    """Like a grid whose values are the zones' names. Code 0 is no zone."""

    @property
    def values(self) -> list[str | None]: ...

    def codes(self, top: int, bottom: int) -> Array: ...


@dataclass(frozen=True)
class Squares:
    size: int
    height: int
    width: int

    @cached_property
    def values(self) -> list[str | None]:
        rows, cols = (range(math.ceil(side / self.size)) for side in (self.height, self.width))
        return [None, *(f"{row}_{col}" for row in rows for col in cols)]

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
