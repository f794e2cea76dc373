"""Labelling and measuring one band.

The work is done on *spans*, the stretches of equal cells in a row, of which there are far fewer
than cells. Equal spans that touch in successive rows are linked, and components.py groups them.
Each group is a *piece*: the part of a region that hangs together within the band. seams.py joins
the pieces of different bands.

An outline has as many north fences as south ones, as many west fences as east ones, and as many
upright sides as flat ones, so only the first of each are counted. They need no more than the row
above. Each span has one west fence. That starts a side unless the span above has the same value
and starts in the same column, and likewise in the east.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gridlake.base.dense import Array, count_so_far, rows_and_cols, where
from gridlake.transforms.regions.components import components

NO_DATA = 0

# How the measures of several parts combine. Any other is that of the first part.
COUNTS = ("area", "spans", "north_fences", "upright_sides")
_SUMS = (*COUNTS, "row_total", "col_total")
_EXTREMES: dict[str, np.ufunc] = {
    "max_row": np.maximum,
    "min_col": np.minimum,
    "max_col": np.maximum,
}


@dataclass(frozen=True)
class Labelled:
    piece_of_cell: pl.Series
    pieces: pl.DataFrame  # in reading order; no-data cells form pieces too


def _span_starts(codes: Array, width: int) -> Array:
    starts: Array = codes != np.roll(codes, 1)
    starts[::width] = True
    return starts


def touching(
    upper: Array, lower: Array, width: int, connectivity: int
) -> tuple[pl.Series, pl.Series]:
    """Indices of equal cells that touch, where `lower[i]` lies under `upper[i]`.

    One pair stands for each two spans that meet, as a span's cells are joined already.
    """
    upper_starts, lower_starts = _span_starts(upper, width), _span_starts(lower, width)
    straight = where((upper == lower) & (upper_starts | lower_starts))
    if connectivity == 4:
        return straight, straight
    corner = upper_starts & lower_starts
    corner[::width] = False
    falling = where(corner & (lower == np.roll(upper, 1)))
    rising = where(corner & (upper == np.roll(lower, 1)))
    return (
        pl.concat([falling - 1, rising, straight], rechunk=True),
        pl.concat([falling, rising - 1, straight], rechunk=True),
    )


def _spans(codes: Array, starts: Array, top: int, width: int, centroids: bool) -> pl.DataFrame:
    """One row per span, with its share of its region's measures."""
    first = where(starts)
    row, col = rows_and_cols(first, width)
    row += top
    area = np.diff(first.to_numpy(), append=np.uint32(len(codes)))
    spans = {
        "code": pl.Series(codes)[first],
        "area": area,
        "spans": np.ones_like(area),
        "min_row": row,
        "max_row": row,
    }
    if centroids:
        length = area.astype(np.int64)
        spans |= {"row_total": length * row, "col_total": length * (2 * col + length - 1) // 2}
    return pl.DataFrame(spans)


def _fence_measures(
    codes: Array, above: Array, width: int, piece_of_cell: pl.Series, pieces: int
) -> dict[str, Array]:
    """Each piece's north fences and upright sides, and the columns between which those lie.

    A side that comes down from an earlier band is measured there, where it starts.
    """
    covered = codes == above
    starts, above_starts = _span_starts(codes, width), _span_starts(above, width)
    ends, above_ends = np.roll(starts, -1), np.roll(above_starts, -1)
    sides = np.zeros(pieces, np.uint32)
    measures = {"upright_sides": sides}
    for name, side_starts, if_none in (
        ("min_col", starts & ~(covered & above_starts), width),
        ("max_col", ends & ~(covered & above_ends), 0),
    ):
        cells = where(side_starts)
        piece, (_, col) = piece_of_cell[cells].to_numpy(), rows_and_cols(cells, width)
        _count(sides, piece)
        measures[name] = np.full(pieces, if_none, np.int32)
        _EXTREMES[name].at(measures[name], piece, col)
    measures["north_fences"] = np.zeros(pieces, np.uint32)
    _count(measures["north_fences"], piece_of_cell.filter(pl.Series(~covered)).to_numpy())
    return measures


def _count(counts: Array, indices: Array) -> None:
    np.add.at(counts, indices, np.uint32(1))


def merge(parts: pl.DataFrame, owner: pl.Series, first: pl.Series) -> pl.DataFrame:
    """Combine the measures of parts into one row per owner; `first` is each owner's first part."""
    at = owner.to_numpy().astype(np.intp)
    merged = {}
    for name in parts.columns:
        values = parts[name].to_numpy()
        if name in _SUMS:
            whole = np.zeros(len(first), values.dtype)
            np.add.at(whole, at, values)  # several times faster than a group_by
        else:
            whole = parts[name][first].to_numpy(writable=True)
        if name in _EXTREMES:
            _EXTREMES[name].at(whole, at, values)
        merged[name] = whole
    return pl.DataFrame(merged)


def label(codes: Array, row_above: Array, top: int, connectivity: int, centroids: bool) -> Labelled:
    """Find and measure the pieces of a band. `row_above` is all no-data at the grid's top."""
    width = len(row_above)
    starts = _span_starts(codes, width)
    span_of_cell = pl.Series(count_so_far(starts)) - 1
    spans = _spans(codes, starts, top, width, centroids)
    upper, lower = touching(codes[:-width], codes[width:], width, connectivity)
    piece, first = components(spans.height, span_of_cell[upper], span_of_cell[width:][lower])

    piece_of_cell, above = piece[span_of_cell], np.concatenate([row_above, codes[:-width]])
    fences = _fence_measures(codes, above, width, piece_of_cell, len(first))
    return Labelled(piece_of_cell, merge(spans, piece, first).hstack(pl.DataFrame(fences)))


def outlines(
    pieces: Mapping[str, pl.Series], transform: tuple[float, ...] | None
) -> dict[str, pl.Series]:
    """The perimeter, sides and measures on the map of whole regions.

    `transform` is origin_x, origin_y, x_per_col, y_per_col, x_per_row, y_per_row.
    """
    flat, upright, sides = (
        pieces[name].cast(pl.Int64) * 2 for name in ("north_fences", "spans", "upright_sides")
    )
    counted = {"perimeter": flat + upright, "sides": sides}
    if transform is None:
        names = ("map_area", "map_perimeter", "centroid_x", "centroid_y")
        return counted | dict.fromkeys(
            names, pl.Series([None], dtype=pl.Float64).new_from_index(0, len(sides))
        )
    origin_x, origin_y, x_per_col, y_per_col, x_per_row, y_per_row = transform
    area = pieces["area"].cast(pl.Float64)
    mid_row, mid_col = (pieces[name] / area + 0.5 for name in ("row_total", "col_total"))
    # Spelled as in the SQL, so that both engines round alike.
    cell_width = math.sqrt(x_per_col * x_per_col + y_per_col * y_per_col)
    cell_height = math.sqrt(x_per_row * x_per_row + y_per_row * y_per_row)
    return counted | {
        "map_area": area * abs(x_per_col * y_per_row - x_per_row * y_per_col),
        "map_perimeter": flat.cast(pl.Float64) * cell_width
        + upright.cast(pl.Float64) * cell_height,
        "centroid_x": origin_x + mid_col * x_per_col + mid_row * x_per_row,
        "centroid_y": origin_y + mid_col * y_per_col + mid_row * y_per_row,
    }
