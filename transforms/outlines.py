"""Fences, sides and adjacency of one band: the twins of those views in sql/regions/.

`labels` is always a band's regions with a halo of one cell all round, and 0 where there is none.
A neighbour is then a slice of the same array. What may go on in another band is left *open*, and
is closed by a walk down the bands that holds only one seam at a time.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.transforms.dense import Array

_FACING = pl.Enum(["north", "east", "south", "west"])
_OWN, _BEFORE, _AFTER = slice(1, -1), slice(None, -2), slice(2, None)
_BEYOND = {
    "north": (_BEFORE, _OWN),
    "east": (_OWN, _AFTER),
    "south": (_AFTER, _OWN),
    "west": (_OWN, _BEFORE),
}


def _facing(name: str, rows: int) -> pl.Series:
    return pl.Series([name], dtype=_FACING).new_from_index(0, rows)


def _divided(at: Array, width: int) -> tuple[Array, Array]:
    """Much quicker than `np.divmod`."""
    at = at.astype(np.int32)
    quotient = at // np.int32(width)
    return quotient, at - quotient * np.int32(width)


def fences(labels: Array, top: int) -> pl.DataFrame:
    own, frames = np.ascontiguousarray(labels[_OWN, _OWN]), []
    for facing, beyond in _BEYOND.items():
        at = np.flatnonzero((own != labels[beyond]) & (own > 0))
        row, col = _divided(at, own.shape[1])
        columns = {"row": row + top, "col": col, "facing": _facing(facing, len(at))}
        frames.append(pl.DataFrame({**columns, "region": own.take(at)}))
    return pl.concat(frames, rechunk=True)


def _stretches(own: Array, beyond: Array) -> dict[str, Array]:
    """The unbroken fences along each row, or *track*. A track has a cell of halo at each end."""
    fence = (own != beyond) & (own > 0)
    joined = fence[:, 1:] & fence[:, :-1] & (own[:, 1:] == own[:, :-1])
    inner = fence[:, _OWN]
    starts, ends = inner & ~joined[:, :-1], inner & ~joined[:, 1:]
    starts[:, 0], ends[:, -1] = inner[:, 0], inner[:, -1]
    first, size = np.flatnonzero(starts), inner.shape[1]
    length = np.flatnonzero(ends) - first + 1
    track, position = _divided(first, size)
    return {
        "track": track,
        "position": position,
        "region": own.take(first + 2 * track + 1),
        "length": length,
        "continued": (position == 0) & joined[:, 0].take(track),
        "goes_on": (position + length == size) & joined[:, -1].take(track),
    }


def sides(labels: Array, top: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The sides that lie within the band, and the open parts of those that cross a seam."""
    turned, frames = np.ascontiguousarray(labels.T), []
    for facing, grid, beyond, row, col in (
        ("north", labels, _BEFORE, "track", "position"),
        ("east", turned, _AFTER, "position", "track"),
        ("south", labels, _AFTER, "track", "position"),
        ("west", turned, _BEFORE, "position", "track"),
    ):
        found = _stretches(grid[_OWN], grid[beyond])
        place = {"row": found.pop(row) + top, "col": found.pop(col)}
        frames.append(
            pl.DataFrame({**place, "facing": _facing(facing, len(place["row"])), **found})
        )
    every = pl.concat(frames)
    is_open = every["continued"] | every["goes_on"]
    return every.filter(~is_open), every.filter(is_open)


def crossing_sides(open_parts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join the open parts of each band, top to bottom."""
    carried: list[pl.DataFrame] = []
    for parts in open_parts:
        longer = (
            pl.concat([*carried, parts.filter("continued")])
            .group_by("col", "facing")
            .agg(pl.first("row", "region", "continued"), pl.sum("length"), pl.last("goes_on"))
            .select(parts.columns)
        )
        yield longer.filter(~pl.col("goes_on"))
        carried = [longer.filter("goes_on"), parts.filter(~pl.col("continued"))]


def contacts(labels: Array) -> Iterator[tuple[Array, Array]]:
    """The differing labels of each cell and the one east of it; then the one south of it."""
    own = labels[_OWN, _OWN]
    for beyond in (labels[_BEYOND["east"]], labels[_BEYOND["south"]]):
        differs = ((own != beyond) & (own > 0) & (beyond > 0)).ravel()
        yield own.ravel().compress(differs), beyond.ravel().compress(differs)


class OpenPairs(NamedTuple):
    pairs: pl.DataFrame
    below: pl.Series  # the regions of the next band's first row


def _both_among(regions: pl.Series) -> pl.Expr:
    return pl.all_horizontal(pl.col("region", "neighbour").is_in(regions.implode()))


def _both_ways(pairs: pl.DataFrame) -> pl.DataFrame:
    swapped = pairs.rename({"region": "neighbour", "neighbour": "region"}).select(pairs.columns)
    return pl.concat([pairs, swapped]).sort("region")


def adjacency(labels: Array) -> tuple[pl.DataFrame, OpenPairs]:
    """Two regions can also meet in another band only if both reach the seam with it."""
    one, other = (np.concatenate(ends) for ends in zip(*contacts(labels), strict=True))
    pairs = (
        pl.DataFrame({"region": np.minimum(one, other), "neighbour": np.maximum(one, other)})
        .group_by("region", "neighbour")
        .agg(shared_length=pl.len().cast(pl.Int64))
    )
    first_row, below = (pl.Series(labels[row]).unique() for row in (1, -1))
    is_open = _both_among(first_row) | _both_among(below)
    return _both_ways(pairs.filter(~is_open)), OpenPairs(pairs.filter(is_open), below)


def crossing_pairs(open_pairs: Iterable[OpenPairs]) -> Iterator[pl.DataFrame]:
    carried: list[pl.DataFrame] = []
    for pairs, below in open_pairs:
        summed = pl.concat([*carried, pairs]).group_by("region", "neighbour").sum()
        yield _both_ways(summed.filter(~_both_among(below)))
        carried = [summed.filter(_both_among(below))]
