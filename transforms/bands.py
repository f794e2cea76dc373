"""Bands: runs of whole rows, or of whole boards, that are worked on one at a time."""

import math
from typing import NamedTuple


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
