"""Bands: stretches of whole rows, or of whole boards, that are worked on one at a time."""

import math
from typing import NamedTuple

from gridlake import machine
from gridlake.errors import InputError

# The arrays for this many cells stay in the processor's cache. See docs/performance.md.
CACHED_CELLS = 1 << 20


class Band(NamedTuple):
    number: int
    top: int
    bottom: int  # the first row below it

    @property
    def rows(self) -> int:
        return self.bottom - self.top


def of_height(rows: int, height: int) -> list[Band]:
    """Bands of `height` rows, and a last one with the rest."""
    tops = range(0, rows, height)
    return [Band(number, top, min(top + height, rows)) for number, top in enumerate(tops)]


def evenly(rows: int, most_rows: int) -> list[Band]:
    """As few bands as can be, of about one height."""
    count = math.ceil(rows / most_rows)
    return of_height(rows, math.ceil(rows / count))


def check_budget(
    budget: int | None, rows: int, width: int, bytes_per_cell: int, least_rows: int = 1
) -> list[str]:
    """Refuse an input whose thinnest bands are over the `budget` of `--memory`.

    A small input adds next to nothing to the program's own size, so it runs, with a note.
    """
    least = machine.least_budget(bytes_per_cell * width * min(rows, least_rows * machine.cores()))
    if budget is None or budget >= least:
        return []
    if rows * width > CACHED_CELLS // 4:
        raise InputError(machine.budget_too_small(least))
    return [machine.budget_too_small(least)]
