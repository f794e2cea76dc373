"""Peeling a grid in bands, with the same rounds as if it were whole.

In one round a removal can only affect the next row. So a band that also sees k rows of each
neighbour, its *halo*, gets its own rows right for k rounds, while errors creep inwards from the
halo's outer edge.

    ........   halo: k rows of the band above, peeled here too and then thrown away
    @@@.@@@@   the band's own rows
    ........   halo: k rows of the band below

Most cells go in those first rounds. At round k each band hands over its counts and its front, and
the *tail* of the peel goes on over the whole grid, where a round costs only its front.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridlake.transforms import peel
from gridlake.transforms.bands import Band
from gridlake.transforms.dense import Array
from gridlake.transforms.peel import Removed, Rule


@dataclass(frozen=True)
class Window:
    """A band with its halo."""

    band: Band
    halo: int | None  # None for the only band, which runs to the end
    height: int  # of the grid

    @property
    def top(self) -> int:
        return max(self.band.top - (self.halo or 0), 0)

    @property
    def bottom(self) -> int:
        return min(self.band.bottom + (self.halo or 0), self.height)


class Peeled(NamedTuple):
    """A band's own cells. Their indices are those of the whole grid."""

    occupied: int
    removed: Removed
    spare: Array
    front: Array  # that of the tail's first round


def halo_rows(bands: list[Band]) -> int | None:
    """A sixteenth of a band costs little to peel twice. With two rows, it does round 1."""
    return max(bands[0].rows // 16, 2) if len(bands) > 1 else None


def peel_window(
    window: Window, occupied: Array, rule: Rule, each_round: Callable[[], None]
) -> Peeled:
    """Peel the window's rows for as long as the band's own are right."""
    stride = occupied.shape[1] + 2
    first, last = window.band.top - window.top, window.band.bottom - window.top
    ends = np.array([first + 1, last + 1]) * stride
    spare, first_front = peel.start(occupied, rule)
    removed, handed_over = Removed(1), first_front[:0]
    for number, front in enumerate(peel.rounds(spare, first_front, stride, rule.neighbours), 1):
        each_round()
        if window.halo:
            start, stop = front.searchsorted(ends)
            front = front[start:stop] + window.top * stride
        if number == window.halo:
            handed_over = front
            break
        removed.add(front)
    count = int(np.count_nonzero(occupied[first:last]))
    return Peeled(count, removed, spare[ends[0] : ends[1]], handed_over)


def tail(
    fronts: Iterator[Array], first_round: int, cells: int, each_round: Callable[[], None]
) -> Iterator[Removed]:
    """The later rounds, in lots of about so many cells."""
    removed = Removed(first_round)
    for front in fronts:
        each_round()
        if len(removed.cells) >= cells:
            yield removed
            removed = Removed(removed.last_round + 1)
        removed.add(front)
    yield removed
