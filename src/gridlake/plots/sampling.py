"""Thinning a query's cells out to the pixels of a picture, in SQL, without losing thin lines."""

from typing import Any

import numpy as np

from gridlake.base.connection import Connection
from gridlake.base.dense import Array
from gridlake.engine.stored_runs import Window
from gridlake.plots import maps

_RARE_SHARE = 0.01  # of the pixels


def most_rare_cells(window: Window) -> int:
    """How many cells can each be given a pixel, and hardly change the rest of the picture."""
    return int(_RARE_SHARE * len(window.rows) * len(window.cols))


def _nearest(column: str, side: range) -> tuple[str, str]:
    """SQL for the index of the nearest of some rows or cols, and for the distance to that."""
    offset = f"({column}::bigint - ({side.start}))"
    index = f"least(({offset} + {side.step // 2}) // {side.step}, {len(side) - 1})"
    return index, f"abs({offset} - {index} * {side.step})"


def _widen(pixels: Array, is_rare: Array) -> None:
    """Copy the rare pixels to those below them and to their right."""
    ahead: Any
    for ahead, behind in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        is_covered = is_rare[behind] & ~is_rare[ahead]
        pixels[ahead][is_covered] = pixels[behind][is_covered]
        is_rare[ahead] |= is_covered


def sample(connection: Connection, cells: str, window: Window) -> Array:
    """A number for each cell of a thinned window, or NaN where there is none.

    `cells` is a query for `"row"`, `col`, `number` and `is_rare`. A pixel takes the number of its
    own cell, as in a run's picture. But a rare cell near it comes first, and any cell near it is
    better than none. So a line that is one cell wide has no gaps.
    """
    down, rows_away = _nearest('"row"', window.rows)
    across, cols_away = _nearest("col", window.cols)
    distance = f"{rows_away} + {cols_away}"
    common_last = f"if(is_rare, 0, {window.rows.step + window.cols.step} * 2)"
    chosen = connection.sql(
        f"select {down} as down, {across} as across, bool_or(is_rare) as has_rare, "
        f"arg_min(number, {common_last} + {distance})::double as chosen "
        f"from ({cells}) group by down, across"
    ).fetchnumpy()
    shape, places = (len(window.rows), len(window.cols)), (chosen["down"], chosen["across"])
    pixels, is_rare = np.full(shape, np.nan), np.zeros(shape, bool)
    pixels[places], is_rare[places] = chosen["chosen"], chosen["has_rare"]
    if max(shape) > maps.PIXELS / 2:  # a line of one pixel is faint, and matplotlib may drop it
        _widen(pixels, is_rare)
    return pixels
