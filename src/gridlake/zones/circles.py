"""Circles around sites. In each row, a circle holds the cells between two columns."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo.ellipsoid import Graticule
from gridlake.geo.georeference import Extent
from gridlake.zones.kinds import Window, within

_MOST_ROWS = 20_000_000  # of all circles together
_ON_THE_LINE = 1 + 1e-9  # a centre that lies just on the circle is in it, however it is rounded


def _rows_around(row: Array, reach: Array) -> tuple[Array, Array]:
    """The rows within each circle's reach, and the circle of each."""
    counts = 2 * np.ceil(reach) + 3
    if counts.sum() > _MOST_ROWS:
        raise InputError(f"the circles span over {_MOST_ROWS:,} rows; give fewer or smaller ones")
    counts = counts.astype(np.int64)
    circle = np.arange(len(row)).repeat(counts)
    middles = counts.cumsum() - (counts + 1) // 2
    return np.arange(len(circle)) - middles[circle] + np.floor(row)[circle].astype(np.int64), circle


def _on_the_plane(extent: Extent, row: Array, radius: Array) -> tuple[Array, ...]:
    """For each row of each circle: its middle from the site and half its length, in columns."""
    if (metres := extent.georeference.metres_per_unit) is None:
        raise InputError(
            "the map is in degrees, but its rows are no parallels, so it has no metres; "
            "give its true system with --crs, or reproject it with north up"
        )
    along, down = extent.georeference.steps * metres
    width = np.hypot(*along)
    height = abs(along[0] * down[1] - along[1] * down[0]) / width
    rows, circle = _rows_around(row, radius / height)
    below = rows + 0.5 - row[circle]
    with np.errstate(invalid="ignore"):  # NaN, for a row that it does not reach
        half = np.sqrt(radius[circle] ** 2 - (below * height) ** 2) / width
    return rows, circle, -below * (along @ down) / width**2, half


def _on_the_ellipsoid(graticule: Graticule, row: Array, radius: Array) -> tuple[Array, ...]:
    distance, own = graticule.ellipsoid.distance, graticule.reduced_latitudes(row)
    reach, meridian = np.ones(len(row)), np.zeros(len(row))
    for side in (-1, 1):
        while reach.max() < _MOST_ROWS:
            end = row + side * reach
            is_inside = distance(meridian, own, graticule.reduced_latitudes(end)) <= radius
            if not (is_inside := is_inside & graticule.has_rows(end)).any():
                break
            reach[is_inside] *= 2
    rows, circle = _rows_around(row, reach)
    own, other, radius = own[circle], graticule.reduced_latitudes(rows + 0.5), radius[circle]
    inside, outside = np.zeros(len(rows)), np.full(len(rows), np.pi)
    is_reached = (distance(inside, own, other) <= radius) & graticule.has_rows(rows)
    for _ in range(48):  # by halving, to a fraction of a micrometre
        middle = (inside + outside) / 2
        is_inside = distance(middle, own, other) <= radius
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    half = np.where(is_reached, inside / graticule.radians_per_col, np.nan)
    return rows, circle, np.zeros(len(rows)), half


def copies_of_the_map(extent: Extent) -> list[tuple[int, int]]:
    """The columns at which the map starts and stops, also a turn of the earth to either side."""
    if not extent.graticule:
        return [(0, extent.width)]
    turn = round(extent.graticule.cols_around)
    return [(start, start + min(extent.width, turn)) for start in (-turn, 0, turn)]


def _holds(top: int, spans: list[tuple[Array, Array]], cols: range, rows: range) -> Array:
    own, col = slice(rows.start - top, rows.stop - top), np.arange(cols.start, cols.stop)
    in_each = [(col >= first[own, None]) & (col <= last[own, None]) for first, last in spans]
    return np.asarray(np.any(in_each, axis=0))


def windows(
    names: list[str], places: Array, radii: Sequence[float], extent: Extent
) -> list[Window]:
    """`places` are the sites' col and row."""
    is_placed = (abs(places) < 2**40).all(axis=1).repeat(len(radii))
    col, row = np.where(is_placed[:, None], places.repeat(len(radii), axis=0), 0).T
    radius = np.tile(radii, len(names)) * _ON_THE_LINE
    if graticule := extent.graticule:
        rows, circle, middle, half = _on_the_ellipsoid(graticule, row, radius)
    else:
        rows, circle, middle, half = _on_the_plane(extent, row, radius)
    middle = middle + col[circle] - 0.5
    firsts, lasts = np.ceil(middle - half), np.floor(middle + half)
    if graticule:  # around a pole, the two ends of a row meet
        lasts = np.minimum(lasts, firsts + round(graticule.cols_around) - 1)

    found, ends, copies = (
        [],
        circle.searchsorted(np.arange(len(radius) + 1)),
        copies_of_the_map(extent),
    )
    for at in range(len(radius)):
        own = slice(ends[at], ends[at + 1])
        row, first, last = rows[own], firsts[own], lasts[own]
        is_held = (first <= last) & is_placed[at]
        spans = [(np.maximum(first, start), np.minimum(last, stop - 1)) for start, stop in copies]
        left, right = np.array(spans).transpose(1, 0, 2)
        is_on = is_held & (row >= 0) & (row < extent.height) & (left <= right)
        down = across = range(0)
        if is_on.any():
            down = within(row[is_on.any(0)].min(), row[is_on.any(0)].max(), extent.height)
            across = range(int(left[is_on].min()), int(right[is_on].max()) + 1)
        beyond = int((last - first + 1)[is_held].sum() - (right - left + 1)[is_on].sum())
        site, metres = names[at // len(radii)], radii[at % len(radii)]
        holds = partial(_holds, row[0], spans, across)
        found.append(Window(f"{site}_{metres:.12g}", down, across, holds, beyond, site, metres))
    return found
