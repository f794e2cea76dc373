"""For `--border`: which cells of the zones are core on the map as a whole.

The rule is that of sql/regions/core_cells.sql, with a cell's class in place of its region.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gridlake.base.dense import Array
from gridlake.geo.georeference import Extent
from gridlake.spec.options import metres
from gridlake.zones.grid import ZonedGrid, ZoneWindow, within

Depth = int | str  # in cells, or a length


def _metres(depth: str) -> float:
    return (metres(depth) or 0) * (1 + 1e-9)  # or rounding could put a centre out of reach


def rows_reached(depth: Depth, extent: Extent) -> int:
    """How many rows an edge of some depth can reach across."""
    if isinstance(depth, int):
        return min(depth, extent.height)
    return min(math.ceil(_metres(depth) / extent.cell_sides[1].min()), extent.height)


def _holds(window: ZoneWindow, cols_added: int, rows: range) -> Array:
    holds = np.zeros((len(rows), len(window.cols)), bool)
    if shared := range(max(rows.start, window.rows.start), min(rows.stop, window.rows.stop)):
        holds[shared.start - rows.start : shared.stop - rows.start] = window.holds(shared)
    return np.pad(holds, ((0, 0), (cols_added, cols_added)))


def widened(window: ZoneWindow, depth: Depth, extent: Extent) -> ZoneWindow:
    """A zone's window with as much of the map around it as an edge can reach across."""
    if not (window.rows and window.cols):
        return window
    down = rows_reached(depth, extent)
    rows = within(window.rows.start - down, window.rows.stop - 1 + down, extent.height)
    if isinstance(depth, int):
        across = min(depth, extent.width)
    else:
        narrowest = extent.cell_sides[0][rows.start : rows.stop].min()
        across = min(math.ceil(_metres(depth) / narrowest), extent.width)
    cols = range(window.cols.start - across, window.cols.stop + across)
    return replace(window, rows=rows, cols=cols, holds=partial(_holds, window, across))


def _steps_to_another_class(codes: Array) -> Array:
    """From each cell, to the left."""
    col, is_first = np.arange(codes.shape[1], dtype=np.int32), np.ones(codes.shape, bool)
    is_first[:, 1:] = codes[:, 1:] != codes[:, :-1]
    return np.asarray(1 + col - np.maximum.accumulate(col * is_first, axis=1))


def _is_reached_from_above(codes: Array, from_the_side: Array, from_the_end: Array) -> Array:
    """Each cell reaches some rows down its column, but no further than its class goes on."""
    row, is_top = np.arange(len(codes))[:, None], np.ones(codes.shape, bool)
    is_top[1:] = codes[1:] != codes[:-1]
    rows = np.maximum(from_the_side, np.where(is_top, from_the_end, -1)).clip(-1, len(codes))
    # Each stretch of a class is moved far below the last, out of its reach.
    place = row + is_top.cumsum(axis=0) * (len(codes) + 1)
    return np.asarray(np.maximum.accumulate(place + rows) >= place)


def is_core(grid: ZonedGrid, depth: Depth, top: int, bottom: int) -> Array:
    """Whether each cell of some rows is core. One that is in no zone is not."""
    extent = grid.extent
    halo = rows_reached(depth, extent)
    first, last = max(top - halo, 0), min(bottom + halo, grid.height)
    codes = grid.codes_with_border(first, last)
    to_the_right = _steps_to_another_class(codes[:, ::-1])[:, ::-1]
    across = np.minimum(_steps_to_another_class(codes), to_the_right)
    if isinstance(depth, int):
        side, end = depth - across, np.array(depth - 1)
    else:
        on_the_map = grid.map_rows(first, last).clip(0, extent.height - 1)
        width, height = (sides[on_the_map] for sides in extent.cell_sides)
        left = _metres(depth) ** 2 - (across * width) ** 2
        side = np.where(left < 0, -1, np.sqrt(left.clip(0)) // height)
        end = _metres(depth) // height - 1
    end = np.broadcast_to(end, codes.shape)
    is_edge = _is_reached_from_above(codes, side, end)
    is_edge |= _is_reached_from_above(codes[::-1], side[::-1], end[::-1])[::-1]
    return np.asarray(~is_edge[top - first : bottom - first] & (grid.codes(top, bottom) > 0))
