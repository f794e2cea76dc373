"""Values that are hardly classes: an undeclared fill, or what interpolation has made of classes."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gridlake.base.terminal import counted
from gridlake.readers.builder import Grid
from gridlake.readers.fields import MISSING, as_number

# Text and floats do not tell the type that their numbers once had. These are the largest of each.
_LARGEST = {2**bits - 1 for bits in (8, 15, 16, 31, 32)}
_ALL_NINES = {9999, 99999}


def _is_a_mask(grid: Grid) -> bool:
    """Two values, such as 0 and 255. Beside a value such as -9999, the other is a lone class."""
    values = grid.values[1:]
    if len(values) > 2 or any(as_number(each) <= -999 for each in values):
        return False
    # A few windows of a map may show only two of its many values.
    return not grid.is_cut_out or "0" in values


def _why_no_class(grid: Grid, value: str, greatest: float) -> str | None:
    number = as_number(value)
    if value in grid.transparent:
        return "is transparent in the palette"
    if grid.is_lossy:
        return "may have been changed by JPEG"
    if math.isnan(number):
        return "usually marks a missing value" if MISSING.fullmatch(value) else None
    if number < 0:
        return "is negative"
    if number >= 1e20:
        return "is far too large"
    if not number.is_integer():
        return "is a fraction, as after resampling with interpolation"
    is_greatest = number == greatest
    if value == grid.largest or (grid.largest is None and is_greatest and number in _LARGEST):
        return "is the largest of its type"
    return "is a usual fill" if is_greatest and number in _ALL_NINES else None


def doubts(grid: Grid) -> Iterator[tuple[int, str]]:
    """The code of each value that is hardly a class, and why."""
    if _is_a_mask(grid):
        return
    greatest = np.fmax.reduce(np.fromiter(map(as_number, grid.values), float))
    for code, value in enumerate(grid.values[1:], 1):
        if why := _why_no_class(grid, value or "", greatest):
            yield code, why


def first_doubt(
    grid: Grid, kind: str, is_listed: Callable[[str], object]
) -> tuple[str, str] | None:
    """The value of the first cell that is hardly a class and is not listed; and that in words."""
    why = {code: why for code, why in doubts(grid) if not is_listed(grid.values[code] or "")}
    if (found := grid.first_cell(why)) is None:
        return None
    code, cell = found
    more = f", like {counted(len(why) - 1, 'other')}" if len(why) > 1 else ""
    return grid.values[code] or "", f"{cell} {why[code]}, and so is hardly a {kind}{more}"
