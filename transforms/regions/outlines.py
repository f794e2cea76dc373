"""Tracing regions from their spans, and writing their outlines as well-known binary (WKB).

A region is the multipolygon of its *pieces*, the parts that hang together by their faces. Tracing
it by its corners too would give rings that cross themselves.

Each span has a west and an east *wall*. A ring goes up the west walls and down the east ones, and
gets from one wall to the next along a line between two rows. On such a line, a piece's walls pair
off from left to right: the first to arrive goes on with the first to leave, and so on.

GDAL and GEOS can do this too, but they take several times the memory for a vast patch.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gridlake.base.dense import Array, is_first_of_its_kind
from gridlake.transforms.regions.components import components
from gridlake.transforms.regions.patches import Spans

# Each starts with a 1, for little-endian, and has the number of its type.
_POLYGON, _MULTIPOLYGON = b"\1\3\0\0\0", b"\1\6\0\0\0"


@dataclass(frozen=True)
class Outlines:
    """With col as x and row as y, a piece's first ring runs anticlockwise. The others are holes."""

    points: Array  # col and row. A ring ends with its first point
    points_by_ring: Array
    rings_by_piece: Array
    pieces_by_region: Array

    @property
    def points_by_region(self) -> Array:
        counts = self.points_by_ring
        for sizes in (self.rings_by_piece, self.pieces_by_region):
            counts = np.add.reduceat(counts, sizes.cumsum() - sizes)
        return counts


def _groups(count: int, one: Array, other: Array) -> tuple[Array, Array]:
    """Each linked item's group, and each group's first item."""
    low, high = (pl.Series(end(one, other), dtype=pl.UInt32) for end in (np.minimum, np.maximum))
    group, first = components(count, low, high)
    return group.to_numpy(), first.to_numpy()


def _key(*columns: Array) -> Array:
    """One number that sorts as the columns do. There is room for one more than each's highest."""
    return np.asarray(np.ravel_multi_index(columns, [int(column.max()) + 2 for column in columns]))


def _pieces(spans: Spans) -> tuple[Array, Array]:
    """Each span's piece, and each piece's first span."""
    last = _key(spans.patch - spans.patch[0], spans.row, spans.last)
    first, one_row = last - (spans.last - spans.first), int(spans.last.max()) + 2
    ones, others = [], []
    for shift in (-one_row, one_row):  # the first span that it touches above, and then below
        other = last.searchsorted(first + shift).clip(max=len(last) - 1)
        touches = (last[other] >= first + shift) & (first[other] <= last + shift)
        ones.append(np.flatnonzero(touches))
        others.append(other[touches])
    return _groups(len(last), np.concatenate(ones), np.concatenate(others))


def _following(piece: Array, row: Array, col: Array, is_east: Array) -> Array:
    """For each wall, the next one on its ring.

    Where two cells of a piece touch by a corner, a west wall and an east one meet. Taking the west
    one first joins the cells, so that two rings touch there, and no ring touches itself.
    """
    arriving = _key(piece, row + is_east, col, is_east).argsort(kind="stable")
    leaving = _key(piece, row + ~is_east, col, is_east).argsort(kind="stable")
    following = np.empty(len(piece), np.uint32)
    following[arriving] = leaving
    return following


def _steps_to(goals: Array, following: Array) -> Array:
    """How far each wall is from the goal on its ring. Each round doubles how far they look."""
    ahead, steps = following.copy(), np.ones(len(following), np.int32)
    ahead[goals], steps[goals] = goals, 0
    going = np.flatnonzero(steps)
    while len(going := going[steps[ahead[going]] > 0]):
        steps[going] += steps[ahead[going]]
        ahead[going] = ahead[ahead[going]]
    return steps


def _counts(keys: Array) -> Array:
    """The length of each stretch of equal keys."""
    return np.diff(np.flatnonzero(is_first_of_its_kind(keys)), append=len(keys))


def trace(spans: Spans) -> Outlines:
    """Trace the outlines of some regions.

    The spans must be in the order of their patches, and then in reading order.
    """
    piece_of_span, first_spans = _pieces(spans)
    piece, row = piece_of_span.repeat(2), spans.row.repeat(2)
    col = np.column_stack([spans.first, spans.last + 1]).ravel()
    is_east = np.tile([False, True], len(spans.row))
    following = _following(piece, row, col, is_east)
    # A piece's first wall is on its outer ring, so that ring has the lowest number.
    ring, first_walls = _groups(len(piece), np.arange(len(piece), dtype=np.uint32), following)

    # Where a ring does not go straight on, it has two corners.
    turns = np.flatnonzero(col != col[following])
    steps = _steps_to(first_walls, following)[turns]
    turns = turns[np.lexsort((-steps, ring[turns], piece[turns]))]
    line = row[turns] + is_east[turns]
    corners = np.column_stack([col[turns], line, col[following[turns]], line]).reshape(-1, 2)
    sizes = 2 * _counts(ring[turns])
    ends = sizes.cumsum()
    return Outlines(
        points=np.insert(corners, ends, corners[ends - sizes], axis=0),
        points_by_ring=sizes + 1,
        rings_by_piece=np.bincount(piece[first_walls]),
        pieces_by_region=_counts(spans.patch[first_spans]),
    )


def _rows_as_bytes(rows: Array) -> pa.Array:
    kind, data = pa.binary(rows.nbytes // len(rows)), pa.py_buffer(np.ascontiguousarray(rows))
    return pa.Array.from_buffers(kind, len(rows), [None, data]).cast(pa.binary())


def _gathered(parts: pa.Array, counts: Array, start: bytes) -> pa.Array:
    """WKB writes a ring, a polygon and a multipolygon alike: a start, a count, and the parts."""
    lists = pa.ListArray.from_arrays(np.concatenate(([0], counts.cumsum())), parts)
    count = _rows_as_bytes(counts.astype("<u4"))
    return pc.binary_join_element_wise(start, count, pc.binary_join(lists, b""), b"")


def as_wkb(outlines: Outlines) -> pa.Array:
    """A multipolygon for each region."""
    parts = _rows_as_bytes(outlines.points.astype("<f8", copy=False))
    parts = _gathered(parts, outlines.points_by_ring, b"")
    parts = _gathered(parts, outlines.rings_by_piece, _POLYGON)
    return _gathered(parts, outlines.pieces_by_region, _MULTIPOLYGON)


def turned_round(outlines: Outlines) -> Outlines:
    """The same rings, each in the other direction."""
    sizes = outlines.points_by_ring
    first_plus_last = (2 * sizes.cumsum() - sizes - 1).repeat(sizes)
    return replace(outlines, points=outlines.points[first_plus_last - np.arange(sizes.sum())])
