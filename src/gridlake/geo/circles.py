"""Circles on a map. In each row, a circle holds the cells between two columns."""

from typing import NamedTuple

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo.georeference import Extent, Graticule

MOST_ROWS = 20_000_000  # of all circles together
_POLE_TO_POLE = 20_004_000  # m
_ON_THE_LINE = 1 + 1e-9  # a centre that lies just on the circle is in it, however it is rounded


class Spans(NamedTuple):
    """Some rows around each of some circles. Rows and columns go on past the map's rim."""

    circle: Array
    row: Array
    first: Array  # NaN, or past `last`, in a row that the circle does not reach
    last: Array


def too_many_rows(radius: float) -> InputError:
    cause = f"circles of --radius {radius:.12g} span over {MOST_ROWS:,} rows"
    return InputError(f"{cause}; give fewer or smaller ones")


def rows_spanned(extent: Extent, radius: float) -> int:
    """About how many rows a circle of some metres spans, without working out its shape."""
    if extent.graticule:
        across, row_height = min(2 * radius, _POLE_TO_POLE), extent.cell_sides[1].min()
    elif extent.georeference.metres_per_unit:
        along, _ = extent.georeference.ground_steps
        across, row_height = 2 * radius, extent.georeference.cell_area / np.hypot(*along)
    else:  # `spans` refuses such a map
        return 1
    return int(min(across / row_height, MOST_ROWS)) + 1


def _rows_around(row: Array, reach: Array, radius: Array) -> tuple[Array, Array]:
    """The rows within each circle's reach, and the circle of each."""
    counts = 2 * np.ceil(reach) + 3
    if counts.sum() > MOST_ROWS:
        raise too_many_rows(radius.max() / _ON_THE_LINE)
    counts = counts.astype(np.int64)
    circle = np.arange(len(row)).repeat(counts)
    middles = counts.cumsum() - (counts + 1) // 2
    return np.arange(len(circle)) - middles[circle] + np.floor(row)[circle].astype(np.int64), circle


def _on_the_plane(extent: Extent, row: Array, radius: Array) -> tuple[Array, ...]:
    """For each row of each circle: its middle from the site and half its length, in columns."""
    if extent.georeference.metres_per_unit is None:
        raise InputError(
            "the map is in degrees, but its rows are no parallels, so it has no metres; "
            "give its true system with --crs, or reproject it with north up"
        )
    along, down = extent.georeference.ground_steps
    width = np.hypot(*along)
    height = extent.georeference.cell_area / width
    rows, circle = _rows_around(row, radius / height, radius)
    below = rows + 0.5 - row[circle]
    with np.errstate(invalid="ignore"):  # NaN, for a row that it does not reach
        half = np.sqrt(radius[circle] ** 2 - (below * height) ** 2) / width
    return rows, circle, -below * (along @ down) / width**2, half


def _on_the_ellipsoid(graticule: Graticule, row: Array, radius: Array) -> tuple[Array, ...]:
    distance, latitude = graticule.ellipsoid.distance, graticule.reduced_latitudes(row)
    reach, meridian = np.ones(len(row)), np.zeros(len(row))
    for side in (-1, 1):
        while reach.max() < MOST_ROWS:
            end = row + side * reach
            is_inside = distance(meridian, latitude, graticule.reduced_latitudes(end)) <= radius
            is_inside &= graticule.has_rows(end)
            if not is_inside.any():
                break
            reach[is_inside] *= 2
    rows, circle = _rows_around(row, reach, radius)
    latitude, radius = latitude[circle], radius[circle]
    other = graticule.reduced_latitudes(rows + 0.5)
    inside, outside = np.zeros(len(rows)), np.full(len(rows), np.pi)
    is_reached = (distance(inside, latitude, other) <= radius) & graticule.has_rows(rows)
    is_all_round = distance(outside, latitude, other) <= radius  # as it may be near a pole
    for _ in range(48):  # by halving, to a fraction of a micrometre
        middle = (inside + outside) / 2
        is_inside = distance(middle, latitude, other) <= radius
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    inside[is_all_round] = np.pi * _ON_THE_LINE
    half = np.where(is_reached, inside / graticule.radians_per_col, np.nan)
    return rows, circle, np.zeros(len(rows)), half


def spans(extent: Extent, col: Array, row: Array, radius: Array) -> Spans:
    """The rows and columns that circles of some metres hold around some places.

    A cell's centre is at the halves.
    """
    if graticule := extent.graticule:
        rows, circle, middle, half = _on_the_ellipsoid(graticule, row, radius * _ON_THE_LINE)
    else:
        rows, circle, middle, half = _on_the_plane(extent, row, radius * _ON_THE_LINE)
    middle = middle + col[circle] - 0.5
    first, last = np.ceil(middle - half), np.floor(middle + half)
    if graticule:  # around a pole, the two ends of a row meet
        last = np.minimum(last, first + round(graticule.cols_around) - 1)
    return Spans(circle, rows, first, last)
