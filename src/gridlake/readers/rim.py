"""Whether a value has a patch away from a map's rim, as a class has and a fill has not."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gridlake.base.dense import Array
from gridlake.readers.builder import Grid

_RIM = 0  # the number of every patch that reaches the rim


def _framed_rows(grid: Grid) -> Iterator[Array]:
    """The grid's rows of codes, in a frame of no-data."""
    frame = np.zeros(grid.width + 2, np.uint8)
    yield frame
    for _, codes in grid.pieces():
        yield from np.pad(codes, ((0, 0), (1, 1)))
    yield frame


def _runs(row: Array, code: int) -> Iterator[tuple[int, int, bool]]:
    """The start and stop of each run of a code or of no-data, and whether it has no-data."""
    is_in_a_run = np.concatenate([[False], (row == code) | (row == 0), [False]])
    ends = np.flatnonzero(is_in_a_run[1:] != is_in_a_run[:-1])
    has_no_data = np.minimum.reduceat(row, ends[::2]) == 0
    return zip(ends[::2].tolist(), ends[1::2].tolist(), has_no_data.tolist(), strict=True)


def _root(joined_to: dict[int, int], patch: int) -> int:
    while patch in joined_to:
        patch = joined_to[patch]
    return patch


def has_inner_patch(grid: Grid, code: int) -> bool:
    """Whether some patch of a code touches neither the rim nor no-data, even at a corner.

    Only two rows of runs are held, and the search ends with the first such patch.
    """
    numbers = count(_RIM + 1)
    above: list[tuple[int, int, int]] = []  # each run's start, stop and patch
    for row in _framed_rows(grid):
        joined_to: dict[int, int] = {}
        runs, first = [], 0
        for start, stop, has_no_data in _runs(row, code):
            patch = _RIM if has_no_data else next(numbers)
            while first < len(above) and above[first][1] < start:
                first += 1
            for at in range(first, len(above)):
                if above[at][0] > stop:
                    break
                patch, later = sorted((patch, _root(joined_to, above[at][2])))
                if later != patch:
                    joined_to[later] = patch
            runs.append((start, stop, patch))
        runs = [(start, stop, _root(joined_to, patch)) for start, stop, patch in runs]
        going_on = {patch for _, _, patch in runs}
        if any(_root(joined_to, patch) not in going_on for _, _, patch in above):
            return True
        above = runs
    return False
