"""Each patch's distance to the nearest other patch of its class, within one array.

Most patches have such a neighbour within a few rows. So each span of a patch looks up the closest
foreign spans of its class in its own row, then in the rows next to that, and so on, until no
further row could be nearer. For the patches that are left, a k-d tree is asked for the cells
nearest to their edge cells. It holds all classes at once, set far apart along a third axis.

Distances are in cell widths. `aspect` is a cell's height in those.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gridlake.transforms.dense import Array

NEAR_ROWS = 24  # beyond these, the tree is faster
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


class _Spans:
    """The stretches of one patch in a row, by class and then in reading order.

    Their ends are places on one line, on which the rows of each class follow each other.
    """

    def __init__(self, patch: Array, kinds: Array) -> None:
        height, self.width = patch.shape
        is_first = np.ones(patch.shape, bool)
        is_first[:, 1:] = patch[:, 1:] != patch[:, :-1]
        first = np.flatnonzero(is_first)
        last, owner = np.append(first[1:], patch.size) - 1, patch.take(first)
        order = kinds[owner].argsort(kind="stable")[np.count_nonzero(owner == 0) :]
        self.patch, self.row = owner[order], first[order] // self.width
        offset = kinds[self.patch].astype(np.int64) * (height + NEAR_ROWS) * self.width
        self.first, self.last = first[order] + offset, last[order] + offset
        # For each span, the closest ones before and after it that are of another patch.
        changes = np.flatnonzero(self.patch[1:] != self.patch[:-1]) + 1
        lengths = np.diff(changes, prepend=0, append=len(order))
        self.before = np.append(0, changes).repeat(lengths) - 1
        self.after = np.append(changes, len(order)).repeat(lengths)

    def gaps(self, spans: Array, down: int) -> Array:
        """The columns from some spans to the closest foreign span `down` rows below each."""
        own, shift = self.patch[spans], down * self.width
        first, last = self.first[spans] + shift, self.last[spans] + shift
        line, found = first // self.width, np.full(len(spans), np.inf)
        right = self.last.searchsorted(first)
        for at, skipping in ((right, self.after), (right - 1, self.before)):
            at = np.where(
                self.patch.take(at, mode="clip") == own, skipping.take(at, mode="clip"), at
            )
            start, end = self.first.take(at, mode="clip"), self.last.take(at, mode="clip")
            counts = (start // self.width == line) & (self.patch.take(at, mode="clip") != own)
            np.minimum(found, np.maximum(start - last, first - end), out=found, where=counts)
        return found.clip(min=0)


def in_the_rows_nearby(patch: Array, kinds: Array, rows: range, aspect: float) -> Array:
    """Each patch's least distance, from its cells in `rows` to those within NEAR_ROWS of them."""
    spans, best = _Spans(patch, kinds), np.full(len(kinds), np.inf)
    looking = np.flatnonzero((spans.row >= rows.start) & (spans.row < rows.stop))
    for away in range(min(NEAR_ROWS + 1, len(patch))):
        looking = looking[best[spans.patch[looking]] > away * aspect]
        if not len(looking):
            break
        gap = np.minimum.reduce([spans.gaps(looking, down) for down in {-away, away}])
        np.minimum.at(best, spans.patch[looking], np.sqrt(gap**2 + (away * aspect) ** 2))
    return best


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
