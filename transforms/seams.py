"""Joining the pieces that meet at the seams between bands, and numbering the regions.

Only a piece that reaches its band's first or last row can go on in another band, so only those,
the band's *rim*, are brought together. Equal cells that face each other across a seam link their
pieces, and components.py groups them into regions. A region belongs to the band of its first
piece, which *grows* by the measures of the others; those are *absorbed*. Counting the pieces that
are left, band after band, numbers the regions in reading order.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import polars as pl

from gridlake.transforms.components import components
from gridlake.transforms.dense import indices, numbered
from gridlake.transforms.regions import NO_DATA, Labelled, merge, touching

_SUMS = ("area", "spans", "north_fences", "upright_sides")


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
    return pieces.cast(dict.fromkeys(_SUMS, pl.Int64))


def rim(band: Labelled, width: int) -> Rim:
    first_row, last_row = band.piece_of_cell.head(width), band.piece_of_cell.tail(width)
    piece = pl.concat([first_row, last_row]).unique().sort()
    place = numbered(piece, band.pieces.height)
    valued = indices(band.pieces.height).filter(band.pieces["code"] != NO_DATA)
    return Rim(
        pieces=_widened(band.pieces[piece]),
        piece=piece,
        rank=valued.search_sorted(piece).cast(pl.Int64),
        valued=len(valued),
        first_row=place[first_row],
        last_row=place[last_row],
    )


def stitch(rims: list[Rim], connectivity: int) -> list[Joins]:
    """Join the rims of all bands, top to bottom."""
    pieces = pl.concat([each.pieces for each in rims], rechunk=True)
    code = pieces["code"]
    offsets = list(accumulate((each.pieces.height for each in rims), initial=0))
    lows, highs = [indices(0)], [indices(0)]
    for (over, over_at), (under, under_at) in pairwise(zip(rims, offsets, strict=False)):
        upper, lower = over.last_row + over_at, under.first_row + under_at
        above, below = touching(code[upper], code[lower], len(upper), connectivity)
        lows.append(upper[above])
        highs.append(lower[below])
    low, high = (pl.concat(ends, rechunk=True) for ends in (lows, highs))
    owner, first = components(pieces.height, low, high)
    wholes = merge(pieces, owner, first)

    # A region's number is its first piece's rank, less the absorbed pieces before that.
    leads = first[owner] == indices(pieces.height)
    absorbed = ~leads & (code != NO_DATA)
    before = list(accumulate((each.valued for each in rims), initial=0))
    rank = pl.concat([each.rank + count for each, count in zip(rims, before, strict=False)])
    region = (rank - absorbed.cum_sum().cast(pl.Int64) + 1)[first][owner]

    joins, lost = [], 0
    for each, offset, count in zip(rims, offsets, before, strict=False):
        own = slice(offset, offset + len(each.piece))
        gone = pl.DataFrame({"piece": each.piece, "region": region[own]}).filter(absorbed[own])
        grown = wholes[owner[own].filter(leads[own])]
        joins.append(
            Joins(count - lost, gone, grown.with_columns(piece=each.piece.filter(leads[own])))
        )
        lost += gone.height
    return joins


def finish(band: Labelled, joins: Joins) -> tuple[pl.Series, pl.DataFrame]:
    """Each cell's region (0 for no-data), and the whole regions that start in this band."""
    pieces = _widened(band.pieces)
    grown = joins.grown
    pieces = pl.DataFrame(
        {name: pieces[name].scatter(grown["piece"], grown[name]) for name in pieces.columns}
    )
    starts_here = (pieces["code"] != NO_DATA).scatter(joins.absorbed["piece"], False)
    chosen = indices(pieces.height).filter(starts_here)
    numbers = indices(len(chosen)).cast(pl.Int64) + (joins.regions_before + 1)
    region = (
        pl.zeros(pieces.height, pl.Int64, eager=True)
        .scatter(chosen, numbers)
        .scatter(joins.absorbed["piece"], joins.absorbed["region"])
    )
    return region[band.piece_of_cell], pieces.filter(starts_here).with_columns(region=numbers)
