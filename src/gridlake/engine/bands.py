"""Cutting a grid into *bands*: stretches of rows that are worked on at one time, to save memory."""

import math
from typing import NamedTuple

from gridlake.base import machine
from gridlake.base.errors import InputError

# The arrays for this many cells stay in the processor's cache. See docs/performance.md.
CACHED_CELLS = 1 << 20


class Band(NamedTuple):
    """A stretch of whole rows, or of whole boards, that is worked on at one time."""

    number: int
    top: int
    bottom: int  # the first row below it

    @property
    def rows(self) -> int:
        return self.bottom - self.top


def bands_of_height(rows: int, height: int) -> list[Band]:
    """Cut `rows` rows into bands of `height` rows, and a last one with the rest."""
    tops = range(0, rows, height)
    return [Band(number, top, min(top + height, rows)) for number, top in enumerate(tops)]


def even_bands(rows: int, most_rows: int) -> list[Band]:
    """Cut `rows` rows into the fewest bands of at most `most_rows`, all of about one height."""
    count = math.ceil(rows / most_rows)
    return bands_of_height(rows, math.ceil(rows / count))


def check_budget(
    budget: int | None, rows: int, width: int, bytes_per_cell: int, least_rows: int = 1
) -> list[str]:
    """Raise InputError if an input's thinnest bands are over the `budget` of `--memory`.

    A small input adds next to nothing to the program's own size, so it runs all the same, and a
    note for it is returned.
    """
    rows_in_memory = min(rows, least_rows * machine.cores())
    least_budget = machine.least_budget(bytes_per_cell * width * rows_in_memory)
    if budget is None or budget >= least_budget:
        return []
    if rows * width > CACHED_CELLS // 4:
        raise InputError(machine.budget_too_small(least_budget))
    return [machine.budget_too_small(least_budget)]
