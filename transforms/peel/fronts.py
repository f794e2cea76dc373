"""Peeling that touches only the cells beside the last round's.

Each occupied cell starts with the number of neighbours that it can *spare* and still stay. The
cells that are below zero are the first *front*. Removing a front takes one from each of its
neighbours, and a cell that thereby drops below zero is in the next front. That happens to a cell
only once, so the whole peel costs no more than the cells that it removes.

A grid here is a flat array with an empty rim, in rows of `stride` cells. It is NumPy's, because a
round may be only a few cells, and because the array may be a file.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gridlake.base.dense import Array, is_first_of_its_kind

_CACHED = 1 << 16  # cells whose temporary arrays stay in the cache
_THIN = 600  # cells in a front; below that, the calls cost more than the cells
_FEW = 40  # cells, which Python sorts sooner than NumPy does


@dataclass(frozen=True)
class Rule:
    threshold: int
    neighbours: int


def neighbour_counts(rimmed: Array, neighbours: int) -> Array:
    """Count the occupied neighbours of each cell within the rim of a 2-D array of 0 and 1."""
    beside = rimmed[:, :-2] + rimmed[:, 2:]
    vertical = beside + rimmed[:, 1:-1] if neighbours == 8 else rimmed[:, 1:-1]
    counts: Array = beside[1:-1] + vertical[:-2] + vertical[2:]
    return counts


def start(occupied: Array, rule: Rule) -> tuple[Array, Array]:
    """From a 2-D array of booleans: what each cell can spare, and the first front."""
    filled = np.pad(occupied, 1)
    spare = np.zeros(filled.shape, np.int8)
    spare[1:-1, 1:-1] = neighbour_counts(filled.view(np.int8), rule.neighbours)
    spare -= min(rule.threshold, 9)
    front = np.flatnonzero(filled & (spare < 0))
    spare |= filled.view(np.int8) - 1  # an empty cell becomes -1, as if it had gone already
    return spare.ravel(), front


def standing(spare: Array) -> int:
    """How many occupied cells are left."""
    return int(np.count_nonzero(spare >= 0))


def _after_thin(spare: Array, front: Array, steps: Array) -> Array:
    cells = (front[:, None] + steps).ravel()
    cells = cells[spare[cells] >= 0]
    np.subtract.at(spare, cells, np.int8(1))
    exposed = cells[spare[cells] < 0]
    if len(exposed) < _FEW:
        return np.array(sorted(set(exposed.tolist())), np.int64)
    exposed.sort()
    return np.asarray(exposed[is_first_of_its_kind(exposed)])


def _after_thick(spare: Array, front: Array, steps: Array) -> Array:
    exposed = []
    for step in steps:
        # No cell comes twice in one step, so its count can be read and written back.
        cells = front + step
        before = spare.take(cells)
        spare[cells] = before - 1
        exposed.append(cells.compress(before == 0))
    # In order, the next round reads memory faster. A stable sort merges the sorted lists.
    return np.sort(np.concatenate(exposed), kind="stable")


def rounds(spare: Array, front: Array, stride: int, neighbours: int) -> Iterator[Array]:
    """The cells that each round removes. A front is charged to `spare` when the next is taken."""
    around = (-1, 0, 1) if neighbours == 8 else (0,)
    steps = np.array([-1, 1, *(down + across for down in (-stride, stride) for across in around)])
    while len(front):
        yield front
        front = (_after_thin if len(front) < _THIN else _after_thick)(spare, front, steps)


@dataclass
class Removed:
    """The fronts of successive rounds, of which there may be millions."""

    first_round: int
    cells: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, front: Array) -> None:
        self.cells.frombytes(front.view(np.uint8).data)
        self.sizes.append(len(front))

    @property
    def last_round(self) -> int:
        """The last round that removed a cell, or 0 if none did."""
        filled = np.flatnonzero(self.sizes)
        return self.first_round + int(filled[-1]) if len(filled) else 0

    def columns(self, stride: int) -> dict[str, pl.Series]:
        """The columns of the table `removals`."""
        cells = np.frombuffer(self.cells, np.int64)
        row, col = np.empty((2, len(cells)), np.int32)
        for start in range(0, len(cells), _CACHED):
            some = slice(start, start + _CACHED)
            rimmed_row = cells[some] // stride
            row[some], col[some] = rimmed_row - 1, cells[some] - rimmed_row * stride - 1
        numbers = np.arange(len(self.sizes), dtype=np.int32) + self.first_round
        columns = {"row": row, "col": col, "round": numbers.repeat(self.sizes)}
        return {name: pl.Series(values) for name, values in columns.items()}
