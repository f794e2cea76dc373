"""Rows of integers in a scratch file: appended by a reader, then read back by the band."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.base.threads import checkpoint
from gridlake.options.settings import Limits

_LONGEST_SIDE = 500_000_000  # three rows of a band must fit a 32-bit index


def check_size(height: int, width: int, limits: Limits) -> None:
    if height * width > limits.max_cells:
        cause = f"{height:,} x {width:,} cells are over the limit of {limits.max_cells:,}"
        raise InputError(f"{cause}; raise --max-cells")
    if max(height, width) > _LONGEST_SIDE:
        raise InputError(f"no side can be longer than {_LONGEST_SIDE:,} cells")


@dataclass
class Spool:
    path: Path
    limits: Limits
    height: int = 0
    width: int = 0
    _size: int = 0
    # Top row, bottom row, type and offset. Each block keeps the narrow type that it came in.
    _blocks: list[tuple[int, int, np.dtype[Any], int]] = field(default_factory=list)

    def append(self, rows: NDArray[Any]) -> None:
        checkpoint()
        top, self.width = self.height, rows.shape[1]
        self.height += len(rows)
        check_size(self.height, self.width, self.limits)
        with self.path.open("ab" if top else "wb") as file:
            file.write(np.ascontiguousarray(rows).data)
        self._blocks.append((top, self.height, rows.dtype, self._size))
        self._size += rows.nbytes

    def rows(self, top: int, bottom: int) -> NDArray[Any]:
        kind = np.result_type(*{block[2] for block in self._blocks})
        found = np.empty((bottom - top, self.width), kind)
        with self.path.open("rb") as file:
            for start, end, stored, offset in self._blocks:
                first, last = max(start, top), min(end, bottom)
                if first < last:
                    file.seek(offset + (first - start) * self.width * stored.itemsize)
                    data = file.read((last - first) * self.width * stored.itemsize)
                    shape = (last - first, self.width)
                    found[first - top : last - top] = np.frombuffer(data, stored).reshape(shape)
        return found
