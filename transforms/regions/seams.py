"""Joining the pieces that meet at the seams between bands, and numbering the regions.

Only a piece that reaches its band's first or last row can go on in another band, so only those,
the band's *rim*, are brought together. Equal cells that face each other across a seam link their
pieces, and components.py groups them into regions. A region belongs to the band of its first
piece, which *grows* by the measures of the others; those are *absorbed*. Counting the pieces that
are left, band after band, numbers the regions in reading order.

The rims of a wide grid's bands would not all fit in memory. But some bands that have been joined
are like one taller band, with a rim of its own. So bands are joined a few at a time, in a tree, and
what is found at the top is handed down again.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from gridlake.base.dense import count_so_far, indices, numbered
from gridlake.transforms.regions.components import components
from gridlake.transforms.regions.pieces import COUNTS, NO_DATA, Labelled, merge, touching


@dataclass(frozen=True)
class Rim:
    """What the other bands need to know of a band. Its size follows the width, not the area."""

    pieces: pl.DataFrame  # those that reach its first or last row
    piece: pl.Series  # their indices among all the band's pieces
    rank: pl.Series  # the pieces with a value that come before each of them
    valued: int  # all the band's pieces with a value
    first_row: pl.Series  # for each cell, its index in `pieces`
    last_row: pl.Series


@dataclass(frozen=True)
class Joins:
    """What a band needs to know of the others."""

    regions_before: int
    absorbed: pl.DataFrame  # piece, region: pieces of regions that start in an earlier piece
    grown: pl.DataFrame  # piece and measures: the whole of each region that starts on the rim


def _widened(pieces: pl.DataFrame) -> pl.DataFrame:
    """A band's counts fit 32 bits; a region's may not."""
    return pl.DataFrame(
        [column.cast(pl.Int64) if column.name in COUNTS else column for column in pieces]
    )


def _rim(
    pieces: pl.DataFrame, first_row: pl.Series, last_row: pl.Series, rank: pl.Series, valued: int
) -> Rim:
    piece = pl.concat([first_row, last_row]).unique().sort()
    place = numbered(piece, pieces.height)
    return Rim(
        _widened(pieces[piece]),
        piece,
        rank[piece].cast(pl.Int64),
        valued,
        place[first_row],
        place[last_row],
    )


def _count_before(flags: pl.Series) -> pl.Series:
    marked = flags.to_numpy()
    return pl.Series(count_so_far(marked) - marked)


def rim(band: Labelled, width: int) -> Rim:
    cells, is_valued = band.piece_of_cell, band.pieces["code"] != NO_DATA
    rank, valued = _count_before(is_valued), int(is_valued.sum())
    return _rim(band.pieces, cells.head(width), cells.tail(width), rank, valued)


@dataclass(frozen=True)
class Joined:
    """Some bands in a row. Their rims' pieces, one band after another, are the *parts*."""

    rims: list[Rim]
    owner: pl.Series  # each part's index in `wholes`
    first: pl.Series  # each whole's first part
    wholes: pl.DataFrame

    @property
    def offsets(self) -> list[int]:
        """Where each band's parts start."""
        return _offsets(self.rims)

    @property
    def valued_before(self) -> list[int]:
        return list(accumulate((rim.valued for rim in self.rims), initial=0))

    def absorbed(self, outside: pl.Series) -> pl.Series:
        """The parts with a value that start no region. `outside` are wholes that start none."""
        leads = self.first[self.owner] == indices(len(self.owner))
        is_valued = (self.wholes["code"] != NO_DATA)[self.owner]
        return ~leads.scatter(self.first[outside], False) & is_valued

    def rank(self, absorbed: pl.Series) -> pl.Series:
        """For each whole, the pieces before it that have a value and are not absorbed."""
        ranks = [
            rim.rank + count for rim, count in zip(self.rims, self.valued_before, strict=False)
        ]
        return (pl.concat(ranks) - _count_before(absorbed).cast(pl.Int64))[self.first]


def _offsets(rims: list[Rim]) -> list[int]:
    return list(accumulate((rim.pieces.height for rim in rims), initial=0))


def join(rims: list[Rim], connectivity: int) -> Joined:
    parts = pl.concat([rim.pieces for rim in rims], rechunk=True)
    code, lows, highs = parts["code"], [indices(0)], [indices(0)]
    for (over, over_at), (under, under_at) in pairwise(zip(rims, _offsets(rims), strict=False)):
        upper, lower = over.last_row + over_at, under.first_row + under_at
        facing = code[upper].to_numpy(), code[lower].to_numpy()
        above, below = touching(*facing, len(upper), connectivity)
        lows.append(upper[above])
        highs.append(lower[below])
    low, high = (pl.concat(ends, rechunk=True) for ends in (lows, highs))
    owner, first = components(parts.height, low, high)
    return Joined(rims, owner, first, merge(parts, owner, first))


def outer_rim(joined: Joined) -> Rim:
    """The rim of the joined bands as one."""
    first_row = joined.owner[joined.rims[0].first_row]
    last_row = joined.owner[joined.rims[-1].last_row + joined.offsets[-2]]
    absorbed = joined.absorbed(indices(0))
    valued = joined.valued_before[-1] - int(absorbed.sum())
    return _rim(joined.wholes, first_row, last_row, joined.rank(absorbed), valued)


def _grown(pieces: pl.DataFrame, joins: Joins | None) -> dict[str, pl.Series]:
    if joins is None:
        return _widened(pieces).to_dict()
    at, columns = joins.grown["piece"].to_numpy(), {}
    for column in pieces:
        whole = joins.grown[column.name].to_numpy()
        values = column.to_numpy().astype(whole.dtype)
        values[at] = whole
        columns[column.name] = pl.Series(values)
    return columns


def hand_down(joined: Joined, outer: Joins | None) -> list[Joins]:
    """Each band's joins, from those of the bands as one. They have none if they are the grid."""
    wholes = pl.DataFrame(_grown(joined.wholes, outer))
    before = outer.regions_before if outer else 0
    absorbed = joined.absorbed(outer.absorbed["piece"] if outer else indices(0))
    region = joined.rank(absorbed) + (before + 1)
    if outer:
        region.scatter(outer.absorbed["piece"], outer.absorbed["region"])
    joins = []
    for rim, offset in zip(joined.rims, joined.offsets, strict=False):
        parts = slice(offset, offset + len(rim.piece))
        owner, is_gone = joined.owner[parts], absorbed[parts]
        gone = pl.DataFrame({"piece": rim.piece, "region": region[owner]}).filter(is_gone)
        grown = wholes[owner.filter(~is_gone)].with_columns(piece=rim.piece.filter(~is_gone))
        joins.append(Joins(before, gone, grown))
        before += rim.valued - gone.height
    return joins


def finish(band: Labelled, joins: Joins | None) -> tuple[pl.Series, dict[str, pl.Series]]:
    """Each cell's region (0 for no-data), and the whole regions that start in this band."""
    pieces = _grown(band.pieces, joins)
    starts_here = pieces["code"].to_numpy() != NO_DATA
    if joins:
        starts_here[joins.absorbed["piece"].to_numpy()] = False
    region = count_so_far(starts_here) + np.int64(joins.regions_before if joins else 0)
    region *= starts_here
    if joins:
        region[joins.absorbed["piece"].to_numpy()] = joins.absorbed["region"].to_numpy()
    pieces["region"], chosen = pl.Series(region), pl.Series(starts_here)
    wholes = {name: column.filter(chosen) for name, column in pieces.items()}
    return pieces["region"][band.piece_of_cell], wholes
