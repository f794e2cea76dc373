"""Sites, from a layer of points or from a table, and the circles around them on a map."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.geo import circles, systems
from gridlake.geo.georeference import Extent
from gridlake.readers import small_tables
from gridlake.readers.reading import Reading
from gridlake.readers.tables import LATITUDES, LONGITUDES
from gridlake.readers.text import MISSING, NUMBER
from gridlake.spec.options import Limits, RegionsOptions
from gridlake.zones import layers
from gridlake.zones.grid import ZoneWindow, within
from gridlake.zones.polygons import Placing

_CODE = re.compile(r"0\d|\d{19}")
_FOOTER = re.compile(r"((grand )?totals?|sum|mean|average):?", re.I)
_AXES = (
    (LONGITUDES, LATITUDES),
    (("decimallongitude",), ("decimallatitude",)),  # as Darwin Core names them
    (("x", "easting"), ("y", "northing")),
)


def copies_of_the_map(extent: Extent) -> list[tuple[int, int]]:
    """The columns at which the map starts and stops, also a turn of the earth to either side."""
    if not extent.graticule:
        return [(0, extent.width)]
    turn = round(extent.graticule.cols_around)
    return [(start, start + min(extent.width, turn)) for start in (-turn, 0, turn)]


def _holds(top: int, spans: list[tuple[Array, Array]], cols: range, rows: range) -> Array:
    in_rows, col = slice(rows.start - top, rows.stop - top), np.arange(cols.start, cols.stop)
    in_each = [
        (col >= first[in_rows, None]) & (col <= last[in_rows, None]) for first, last in spans
    ]
    return np.asarray(np.any(in_each, axis=0))


def _circles(
    sites: dict[str, str], places: Array, radii: Sequence[float], extent: Extent
) -> list[ZoneWindow]:
    """`sites` are their attributes by name, and `places` their col and row."""
    names = list(sites)
    is_placed = (abs(places) < 2**40).all(axis=1).repeat(len(radii))
    col, row = np.where(is_placed[:, None], places.repeat(len(radii), axis=0), 0).T
    radius = np.tile(radii, len(names))
    circle, rows, firsts, lasts = circles.spans(extent, col, row, radius)

    windows = []
    ends = circle.searchsorted(np.arange(len(radius) + 1))
    copies = copies_of_the_map(extent)
    for at in range(len(radius)):
        of_circle = slice(ends[at], ends[at + 1])
        row, first, last = rows[of_circle], firsts[of_circle], lasts[of_circle]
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
        name = f"{site}_{metres:.12g}"
        windows.append(ZoneWindow(name, down, across, holds, beyond, sites[site], site, metres))
    return windows


class _Sites:
    def __init__(self, crs: str | None, is_in_degrees: bool, rows: list[layers.Attributes]) -> None:
        self.crs, self.is_in_degrees, self.rows = crs, is_in_degrees, rows
        self.points: dict[str, tuple[float, float]] = {}

    def fault(self, name: str | None, x: float, y: float) -> str | None:
        """Add a site, or say what is wrong with it."""
        if name is None:
            return "a site has no name"
        if not np.isfinite([x, y]).all():
            return f"the site {quoted(name)} has no coordinates"
        if self.is_in_degrees and (abs(x) > 360 or abs(y) > 90):
            return f"the site {quoted(name)} is at lon {x:g} and lat {y:g}, which is nowhere"
        if name in self.points:
            return f"two sites are named {quoted(name)}"
        self.points[name] = x, y
        return None


def _of_layer(features: layers.Features) -> _Sites:
    shapely, crs = layers.geo("shapely"), features.crs
    sites = _Sites(crs, bool(crs and systems.require(crs).is_geographic), features.rows)
    for number, (shape, name) in enumerate(zip(features.shapes, features.names, strict=True), 1):
        points = shapely.get_coordinates(shape)
        if len(points) > 1:
            raise InputError(f"feature {number} is a {shape.geom_type}, and --radius needs points")
        x, y = points[0] if len(points) else (np.nan, np.nan)
        if cause := sites.fault(name, x, y):
            raise InputError(f"feature {number}: {cause}")
    return sites


def _axes(names: list[str]) -> list[int]:
    """The places of x and of y among some columns, if they have both."""
    plain = [name.lower() for name in names]
    for pair in _AXES:
        places = [[at for at, name in enumerate(plain) if name in axis] for axis in pair]
        if all(places):
            return [matches[0] for matches in places]
    return []


def _typed(texts: list[str]) -> Sequence[object]:
    """A column of text as numbers, if all are. A code such as 007 is no number."""
    given = [text for text in texts if not MISSING.fullmatch(text)]
    if not given or not all(map(NUMBER.fullmatch, given)) or any(map(_CODE.match, given)):
        return [text or None for text in texts]
    kind = int if all(text.lstrip("+-").isdecimal() for text in given) else float
    return [None if MISSING.fullmatch(text) else kind(text.replace(",", ".")) for text in texts]


def _table(
    path: Path, encoding: str | None
) -> tuple[list[str], list[tuple[int | None, list[str]]], list[layers.Attributes]]:
    """Its columns' names; each row's line and its fields as text; and the rows with their types."""
    if layers.form_of(path) == "parquet":
        try:
            frame = pl.read_parquet(path, glob=False)
            texts = frame.cast(pl.String).fill_null("").rows()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"cannot read it as a Parquet table: {error}") from error
        return frame.columns, [(None, list(row)) for row in texts], frame.to_dicts()
    lines = small_tables.lines_of(Reading(path, Limits()), encoding)
    if (table := small_tables.find(lines, _axes)) is None:
        return [], [], []
    names = table.names
    rows = [(line.number, fields + [""] * len(names)) for line, fields in table.rows()]
    columns = {name: _typed([row[at] for _, row in rows]) for at, name in enumerate(names) if name}
    typed = [{name: values[at] for name, values in columns.items()} for at in range(len(rows))]
    return names, list(rows), typed


def _of_table(path: Path, options: RegionsOptions, extent: Extent) -> _Sites:
    names, rows, typed = _table(path, options.encoding)
    if not (axes := _axes(names)):
        raise InputError("--radius needs points, or a table with lon and lat or with x and y")
    is_in_degrees = names[axes[0]].lower() not in _AXES[-1][0]
    if is_in_degrees and extent.georeference.crs is None:
        raise InputError(
            "the map has no coordinate system, so give it one with --crs, or the sites as x and y"
        )
    crs = systems.LONGITUDE_AND_LATITUDE if is_in_degrees else extent.georeference.crs
    others = [name for at, name in enumerate(names) if name and at not in axes]
    field = layers.name_field(others, options.zone_field, "point")
    attributes = [{name: row[name] for name in row if name != field} for row in typed]
    sites = _Sites(crs, is_in_degrees, attributes)
    for number, (line, fields) in enumerate(rows, 1):
        name = fields[names.index(field)] or None if field else str(number)
        if name and number == len(rows) and _FOOTER.fullmatch(name):
            raise InputError(f"{quoted(name)} seems to sum up the sites; delete or rename it", line)
        for text in (fields[at] for at in axes):
            if text and not NUMBER.fullmatch(text):
                raise InputError(
                    f"the site {quoted(name or '')} has {quoted(text)} for a coordinate", line
                )
        x, y = (float(fields[at].replace(",", ".") or "nan") for at in axes)
        if cause := sites.fault(name, x, y):
            raise InputError(cause, line)
    return sites


def _places(points: Array, crs: str | None, extent: Extent, notes: list[str]) -> Array:
    """As col and row. Longitudes are counted the way that the map counts them."""
    places = Placing.of(crs, extent, notes).points(points)
    if graticule := extent.graticule:
        turn = graticule.cols_around
        with np.errstate(invalid="ignore"):
            places[:, 0] -= turn * np.round((places[:, 0] - extent.width / 2) / turn)
    return places


def _any_on_the_map(places: Array, extent: Extent) -> bool:
    return bool(((places >= 0) & (places <= (extent.width, extent.height))).all(axis=1).any())


def _likely_cause(points: Array, crs: str | None, extent: Extent) -> str:
    """Why no site lies on the map: the first mistake that, when it is undone, puts one there."""

    def would_be_on_it(points: Array, crs: str | None) -> bool:
        return _any_on_the_map(_places(points, crs, extent, []), extent)

    degrees, has_a_system = systems.LONGITUDE_AND_LATITUDE, bool(extent.georeference.crs)
    if would_be_on_it(points[:, ::-1], crs):
        return "their two coordinates seem to be swapped"
    if has_a_system and would_be_on_it(points, degrees):
        return "their coordinates seem to be degrees, so name the columns lon and lat"
    if has_a_system and would_be_on_it(points[:, ::-1], degrees):
        return "their coordinates seem to be degrees, and swapped, so name the columns lat and lon"
    if would_be_on_it(points * (-1, 1), crs) or would_be_on_it(points * (1, -1), crs):
        return "a minus sign seems to be missing, for west or south"
    return "are they in another place, or in another coordinate system? --crs gives the map's"


def circles_around(
    path: Path, options: RegionsOptions, extent: Extent, reading: Reading
) -> list[ZoneWindow]:
    """A window for each site and radius."""
    features = layers.read(path, options, "point", reading)
    sites = _of_layer(features) if features else _of_table(path, options, extent)
    if not sites.points:
        raise InputError("it holds no site")
    points = np.array(list(sites.points.values()))
    places = _places(points, sites.crs, extent, reading.notes)
    attributes = {
        name: layers.as_json([row]) for name, row in zip(sites.points, sites.rows, strict=True)
    }
    windows = _circles(attributes, places, options.radius or (), extent)
    if not any(window.rows for window in windows):
        if _any_on_the_map(places, extent):
            raise InputError("no circle holds the centre of a cell; give a larger --radius")
        raise InputError(f"no site lies on the map; {_likely_cause(points, sites.crs, extent)}")
    return windows
