"""Each patch's distance to the nearest other patch of its class: the twin of regions/nearest.sql.

Most patches have such a neighbour within a few cells, which comparing the grid with shifted
copies of itself finds. For the others, a k-d tree is asked for the cells nearest to their edge
cells. It holds all classes at once, set far apart along a third axis.

Distances are in cell widths. `aspect` is a cell's height in those.
"""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gridlake.transforms.dense import Array

_NEAR = 4  # cells; the comparisons grow with its square
_APART = 1e12  # between classes; further than any two cells
_QUERIES = 1 << 16  # at a time, since each has dozens of answers


class Points(NamedTuple):
    row: Array
    col: Array
    patch: Array
    kind: Array  # the patch's class, as a number

    def where(self, chosen: Array | slice) -> "Points":
        return Points(*(column[chosen] for column in self))

    def placed(self, aspect: float) -> Array:
        return np.column_stack([self.row * aspect, self.col, self.kind * _APART])


def within_a_few_cells(patch: Array, kind: Array, aspect: float, best: Array) -> None:
    """Lower `best`, by patch, where the neighbour is near. Both grids are 0 for no-data."""
    height, width = patch.shape
    steps = product(
        range(min(_NEAR + 1, height)), range(max(-_NEAR, 1 - width), min(_NEAR + 1, width))
    )
    by_distance = sorted(
        ((math.hypot(down * aspect, across), down, across) for down, across in steps), reverse=True
    )
    for distance, down, across in by_distance:
        # Cells of one class that share a face are in one patch.
        is_new = down + abs(across) > 1 and (down, across) > (0, 0)
        if is_new and distance <= _NEAR * min(1, aspect):
            left, right = max(-across, 0), max(across, 0)
            one, other = (
                np.s_[: height - down, left : width - right],
                np.s_[down:, right : width - left],
            )
            found = (kind[one] == kind[other]) & (patch[one] != patch[other])
            best[patch[one][found]] = best[patch[other][found]] = distance


def edge_points(patch: Array, kinds: Array, is_wanted: Array, top: int) -> Points:
    """The cells with a fence of some patches. A patch's nearest cell to another is such a cell."""
    around = np.pad(patch, 1)
    is_edge = (patch != around[:-2, 1:-1]) | (patch != around[2:, 1:-1])
    is_edge |= (patch != around[1:-1, :-2]) | (patch != around[1:-1, 2:])
    row, col = np.nonzero(is_edge & is_wanted[patch])
    own = patch[row, col]
    return Points((row + top).astype(np.int32), col.astype(np.int32), own, kinds[own])


def _tree(points: Points, aspect: float) -> Any:
    from scipy.spatial import KDTree  # slow to import

    return KDTree(points.placed(aspect), leafsize=32, balanced_tree=False, compact_nodes=False)


def _ask(
    tree: Any, targets: Points, queries: Points, count: int, aspect: float, best: Array
) -> Array:
    """Look among each query's `count` nearest cells. Gives the distance of the last of those."""
    furthest = np.empty(len(queries.patch))
    for start in range(0, len(furthest), _QUERIES):
        some = queries.where(slice(start, start + _QUERIES))
        distance, at = tree.query(
            some.placed(aspect), range(1, count + 1), distance_upper_bound=_APART / 2
        )
        furthest[start : start + _QUERIES] = distance[:, -1]
        distance[targets.patch.take(at, mode="clip") == some.patch[:, None]] = np.inf
        np.minimum.at(best, some.patch, distance.min(axis=1))
    return furthest


def _between(targets: Points, queries: Points, aspect: float, best: Array) -> None:
    """For targets that are of other patches than any query."""
    if len(targets.patch) and len(queries.patch):
        _ask(_tree(targets, aspect), targets, queries, 1, aspect, best)


def by_tree(targets: Points, queries: Points, aspect: float, best: Array) -> None:
    """Lower `best`, by patch, to the least distance from a query to a target of another patch."""
    if not len(targets.patch) or not len(queries.patch):
        return
    tree = _tree(targets, aspect)
    for count in (4, 32):
        queries = queries.where(
            _ask(tree, targets, queries, count, aspect, best) < best[queries.patch]
        )
    del tree

    # The queries that are left see only their own patch. They ask trees that do not hold it: one
    # of all other patches, and two for each bit by which their own patches' ranks can differ.
    crowded = np.unique(queries.patch)
    is_crowded = np.isin(targets.patch, crowded)
    _between(
        targets.where(~is_crowded & np.isin(targets.kind, queries.kind)), queries, aspect, best
    )
    targets = targets.where(is_crowded)
    target_rank, query_rank = (crowded.searchsorted(each.patch) for each in (targets, queries))
    for bit, side in product(range(max(len(crowded) - 1, 0).bit_length()), (0, 1)):
        others = targets.where((target_rank >> bit) & 1 == side)
        _between(others, queries.where((query_rank >> bit) & 1 != side), aspect, best)
