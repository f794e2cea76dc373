"""Labelling and measuring one band: the twin of regions/labels.sql and regions/regions.sql.

The work is done on *spans*, the stretches of equal cells in a row, of which there are far fewer
than cells. Equal spans that touch in successive rows are linked, and components.py groups them.
Each group is a *piece*: the part of a region that hangs together within the band. seams.py joins
the pieces of different bands.

Area, fences and sides are counted for each span and added up. A side is counted where it starts:
a span's west fence starts one unless the span above has the same value and starts in the same
column, and likewise in the east.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gridlake.transforms.components import components
from gridlake.transforms.dense import count_so_far, indices, shifted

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


def _span_starts(codes: pl.Series, col: pl.Series) -> pl.Series:
    return (codes != shifted(codes, 1, NO_DATA)) | (col == 0)


def touching(
    upper: pl.Series, lower: pl.Series, width: int, connectivity: int
) -> tuple[pl.Series, pl.Series]:
    """Indices of equal cells that touch, where `lower[i]` lies under `upper[i]`.

    One pair stands for each two spans that meet, as a span's cells are joined already.
    """
    index = indices(len(upper))
    col = index % width
    upper_starts, lower_starts = _span_starts(upper, col), _span_starts(lower, col)
    straight = index.filter((upper == lower) & (upper_starts | lower_starts))
    if connectivity == 4:
        return straight, straight
    corner = upper_starts & lower_starts & (col != 0)
    falling = index.filter(corner & (lower == shifted(upper, 1, NO_DATA)))
    rising = index.filter(corner & (upper == shifted(lower, 1, NO_DATA)))
    return (
        pl.concat([falling - 1, rising, straight], rechunk=True),
        pl.concat([falling, rising - 1, straight], rechunk=True),
    )


def _spans(
    codes: pl.Series, above: pl.Series, col: pl.Series, starts: pl.Series, top: int, width: int
) -> pl.DataFrame:
    """One row per span, with its share of its region's measures.

    An outline has as many north fences as south ones, and as many flat sides as upright ones,
    so only the first of each are counted. Both need no more than the row above.
    """
    index = indices(len(codes))
    ends = shifted(starts, -1, True)
    first, last = index.filter(starts), index.filter(ends)
    covered = codes == above
    above_starts = _span_starts(above, col)
    west_goes_on = (covered & above_starts).filter(starts)
    east_goes_on = (covered & shifted(above_starts, -1, True)).filter(ends)
    fences_so_far = count_so_far(~covered)[last]
    row = first // width + top
    return pl.DataFrame(
        {
            "code": codes.filter(starts),
            "area": last - first + 1,
            "spans": pl.Series([1], dtype=pl.UInt32).new_from_index(0, len(first)),
            "north_fences": fences_so_far - shifted(fences_so_far, 1, 0),
            "upright_sides": (~west_goes_on).cast(pl.UInt32) + (~east_goes_on).cast(pl.UInt32),
            "min_row": row,
            "max_row": row,
            "min_col": col[first],
            "max_col": col[last],
        }
    )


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


def label(
    codes: pl.Series, row_above: pl.Series, top: int, connectivity: int, centroids: bool
) -> Labelled:
    """Find and measure the pieces of a band. `row_above` is all no-data at the grid's top."""
    width, cells = len(row_above), len(codes)
    col = indices(cells) % width
    starts = _span_starts(codes, col)
    span_of_cell = count_so_far(starts) - 1

    upper, lower = touching(codes.head(cells - width), codes.slice(width), width, connectivity)
    above = pl.concat([row_above, codes.head(cells - width)], rechunk=True)
    spans = _spans(codes, above, col, starts, top, width)
    if centroids:
        area = pl.col("area").cast(pl.Int64)
        spans = spans.with_columns(
            row_total=area * pl.col("min_row"),
            col_total=area * (pl.col("min_col") + pl.col("max_col")) // 2,
        )
    piece, first = components(spans.height, span_of_cell[upper], span_of_cell[lower + width])
    return Labelled(piece[span_of_cell], merge(spans, piece, first))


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
