"""The distance from a patch's spans to the nearest span of another patch of its class.

Most patches have such a neighbour within a few rows. So each span looks up the closest foreign
spans in its own row, then in the rows next to that, until no further row could be nearer.

The spans that are left go down two trees of boxes at once: one of their own, and one of those that
they seek. A pair of boxes is dropped once it cannot hold a nearer pair of spans than is known.
"""

from typing import NamedTuple

import numpy as np

from gridlake.base.dense import Array, is_first_of_its_kind, ranges
from gridlake.transforms.regions.patches import Spans
from gridlake.transforms.regions.ruler import Boxes, Ruler

NEAR_ROWS = 24  # beyond these, the trees are faster
_CHILDREN = 4
_PAIRS_AT_ONCE = 1 << 14
_OFF_THE_LINE = 1 << 62


class _Line:
    """Spans by class and then in reading order, as stretches of one long line.

    The rows lie a width apart on it, so that a span of another row is never taken for a near one.
    """

    def __init__(self, spans: Spans, kind: Array, width: int) -> None:
        rows = np.int64(np.ptp(spans.row)) + NEAR_ROWS + 2
        self.pitch = 2 * width
        start = (kind * rows + spans.row) * self.pitch
        self.first, self.last = (
            np.concatenate([[-_OFF_THE_LINE], start + col, [_OFF_THE_LINE]])
            for col in (spans.first, spans.last)
        )
        self.patch = np.pad(spans.patch, 1)
        # For each span, where the closest ones of another patch end before it and start after it.
        changes = np.flatnonzero(is_first_of_its_kind(self.patch))
        lengths = np.diff(changes, append=len(self.patch))
        self.before = self.last[(changes - 1).clip(0)].repeat(lengths)
        self.after = self.first[np.concatenate((changes[1:], [-1]))].repeat(lengths)

    def gaps(self, first: Array, last: Array, patch: Array, down: int) -> Array:
        """The columns from some spans to the closest foreign span `down` rows below each."""
        first, last = first + down * self.pitch, last + down * self.pitch
        at = self.last.searchsorted(first)
        start = np.where(self.patch[at] == patch, self.after[at], self.first[at])
        at -= 1
        end = np.where(self.patch[at] == patch, self.before[at], self.last[at])
        return np.asarray(np.minimum(start - last, first - end))


def in_the_rows_nearby(
    ruler: Ruler,
    spans: Spans,
    kind: Array,
    map_rows: Array,
    looking: Array,
    width: int,
    best: Array,
) -> None:
    """Lower `best`, by patch, to the distance from the spans that are `looking` to those near them.

    The spans are by `kind`, and then in reading order.
    """
    line, height = _Line(spans, kind, width), least_height(ruler, map_rows)
    first = line.first[looking + 1]
    last = line.last[looking + 1]
    patch = spans.patch[looking]
    row = map_rows[looking]
    for away in range(min(NEAR_ROWS, np.ptp(spans.row)) + 1):
        for down in {-away, away}:
            if down:
                gap = line.gaps(first, last, patch, down)
            else:
                gap = np.minimum(line.after[looking + 1] - last, first - line.before[looking + 1])
            seen = np.flatnonzero(gap < width)
            at, gap = row[seen], gap[seen].clip(0)
            np.minimum.at(best, patch[seen], ruler.distance(gap, ruler.y(at), ruler.y(at + down)))
        going_on = np.flatnonzero(best[patch] > (away + 1) * height)
        if not len(going_on):
            break
        first, last, patch, row = first[going_on], last[going_on], patch[going_on], row[going_on]


def least_height(ruler: Ruler, map_rows: Array) -> float:
    """The least distance from one row's centres to the next's, anywhere near some rows."""
    return ruler.least_height(int(map_rows.min()) - NEAR_ROWS, int(map_rows.max()) + NEAR_ROWS)


class _Level(NamedTuple):
    """The nodes at one depth of a tree."""

    boxes: Boxes
    sample: Boxes  # one span of each
    region: Array  # that span's
    is_mixed: Array  # whether it holds other regions too
    group: Array
    first_child: Array
    children: Array


def _interleaved(values: Array) -> Array:
    """With a 0 before each bit, so that two such numbers make a place on a Z-shaped curve."""
    spread = values.astype(np.int64)
    for shift, mask in (
        (16, 0x0000FFFF0000FFFF),
        (8, 0x00FF00FF00FF00FF),
        (4, 0x0F0F0F0F0F0F0F0F),
        (2, 0x3333333333333333),
        (1, 0x5555555555555555),
    ):
        spread = (spread | spread << shift) & mask
    return spread


def _tree(spans: Spans, group: Array) -> list[_Level]:
    """From the spans up to one root for each group. Spans that lie together share a node."""
    place = _interleaved(spans.row) << 1 | _interleaved((spans.first + spans.last) // 2)
    order = np.lexsort((place, group))
    row, first, last, region = spans.at(order)
    leaves, alone = Boxes(row, row, first, last), np.arange(len(order))
    none_mixed = np.zeros(len(order), bool)
    levels = [_Level(leaves, leaves, region, none_mixed, group[order], alone, np.ones_like(alone))]
    while True:
        below = levels[-1]
        is_first = is_first_of_its_kind(below.group)
        if is_first.all():
            return levels
        at = np.arange(len(is_first))
        starts = np.flatnonzero((at - np.maximum.accumulate(at * is_first)) % _CHILDREN == 0)
        children, ends = np.diff(starts, append=len(at)), (np.minimum, np.maximum) * 2
        boxes = Boxes(
            *(end.reduceat(side, starts) for end, side in zip(ends, below.boxes, strict=True))
        )
        differs = below.is_mixed | (below.region != below.region[starts].repeat(children))
        is_mixed = np.logical_or.reduceat(differs, starts)
        sample = below.sample.at(starts), below.region[starts]
        levels.append(_Level(boxes, *sample, is_mixed, below.group[starts], starts, children))


def _descend(
    ruler: Ruler, ours: list[_Level], theirs: list[_Level], one: Array, other: Array, best: Array
) -> None:
    """`one` and `other` are pairs of nodes, in the last levels of the two trees."""
    seeking, sought = ours[-1], theirs[-1]
    patch, is_foreign = seeking.group[one], seeking.region[one] != sought.region[other]
    near, far = seeking.sample.at(one[is_foreign]), sought.sample.at(other[is_foreign])
    distance = ruler.distance(ruler.cols_apart(near, far), ruler.y(near.top), ruler.y(far.top))
    np.minimum.at(best, patch[is_foreign], distance)
    if len(ours) == len(theirs) == 1:
        return
    may_be_nearer = ruler.at_least(seeking.boxes.at(one), sought.boxes.at(other)) < best[patch]
    kept = np.flatnonzero(may_be_nearer & (is_foreign | sought.is_mixed[other]))
    for start in range(0, len(kept), _PAIRS_AT_ONCE):
        some = kept[start : start + _PAIRS_AT_ONCE]
        children, pair = ranges(seeking.first_child[one[some]], seeking.children[one[some]])
        others, pair = ranges(
            sought.first_child[other[some]][pair], sought.children[other[some]][pair]
        )
        _descend(ruler, ours[:-1] or ours, theirs[:-1] or theirs, children[pair], others, best)


def by_trees(
    ruler: Ruler,
    seeking: Spans,
    patch: Array,
    sought: Spans,
    kind: Array,
    kind_of_patch: Array,
    best: Array,
) -> None:
    """Lower `best`, by `patch`, to the distance from the `seeking` spans to those of its kind.

    The spans have the map's rows, and their regions in place of patches.
    """
    ours, theirs = _tree(seeking, patch), _tree(sought, kind)
    roots = theirs[-1].group.searchsorted(kind_of_patch[ours[-1].group])
    _descend(ruler, ours, theirs, np.arange(len(roots)), roots, best)
