"""Zones that are cut out of a map, and laid side by side on one sheet with no-data between them.

One run of the sheet then measures each as if it were alone, and zones may overlap on the map.
"""

import math
from collections.abc import Iterator

import numpy as np

from gridlake.base.dense import Array
from gridlake.readers.builder import ReadCodes
from gridlake.readers.spool import Spool, check_size
from gridlake.zones.kinds import Window

_BAND_CELLS = 1 << 22


def _shelves(windows: list[Window], width: int) -> Iterator[list[tuple[int, int]]]:
    """Rows of windows, tallest first. Each window is given as its index and its first column."""
    shelf: list[tuple[int, int]] = []
    left = 0
    for at in sorted(range(len(windows)), key=lambda at: -len(windows[at].rows)):
        if windows[at].rows and windows[at].cols:
            if left + len(windows[at].cols) > width:
                yield shelf
                shelf, left = [], 0
            shelf.append((at, left))
            left += len(windows[at].cols) + 1
    yield shelf


def fill(windows: list[Window], read: ReadCodes, cells: Spool, zones: Spool) -> Array:
    """Write the sheet's cells and their zones. Gives each window's offsets in rows and columns."""
    area = sum((len(each.rows) + 1) * (len(each.cols) + 1) for each in windows if each.rows)
    width = max(1, math.isqrt(area), *(len(each.cols) for each in windows if each.rows))
    check_size(area // width, width, cells.limits)
    offsets, step = np.zeros((len(windows), 2), np.int64), max(1, _BAND_CELLS // width)
    for shelf in _shelves(windows, width):
        height = len(windows[shelf[0][0]].rows) + 1 if shelf else 1
        for at, left in shelf:
            offsets[at] = windows[at].rows.start - cells.height, windows[at].cols.start - left
        for top in range(0, height, step):
            codes, zone = np.zeros((2, min(step, height - top), width), np.uint32)
            for at, left in shelf:
                window = windows[at]
                if rows := window.rows[top : top + step]:
                    place, holds = (
                        np.s_[: len(rows), left : left + len(window.cols)],
                        window.holds(rows),
                    )
                    codes[place], zone[place] = read(rows, window.cols) * holds, holds * (at + 1)
            cells.append(codes.astype(np.min_scalar_type(codes.max())))
            zones.append(zone.astype(np.min_scalar_type(len(windows))))
    return offsets
