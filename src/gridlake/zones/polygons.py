"""Zones from polygons. A cell is in the zone that holds its centre, and one name is one zone.

An edge is straight in its own system, so it gets more vertices before it is reprojected. What lies
far from the map is cut off first: it may have no place in the map's system, or turn inside out.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.base.text import counted, quoted
from gridlake.geo import systems
from gridlake.geo.georeference import Extent
from gridlake.readers.reading import Spool
from gridlake.zones.grid import Spooled, ZoneWindow, within
from gridlake.zones.layers import Features, as_json, geo

_LATTICE = 33  # points to a side
_CELLS_TO_AN_EDGE = 4
_MOST_VERTICES = 2_000_000
_BAND_CELLS = 1 << 22
_MOST_COUNTED = 1 << 24  # cells around a zone; of a larger one, the area past the rim will do
_ON_THE_LINE = 0.01  # of a cell


@dataclass(frozen=True)
class Placing:
    """Turns the coordinates of shapes into a map's col and row."""

    extent: Extent
    crs: str | None  # that of the shapes, if it is not the map's

    @classmethod
    def of(cls, crs: str | None, extent: Extent, notes: list[str]) -> "Placing":
        map_crs = extent.georeference.crs
        if extent.georeference.transform is None:
            raise InputError("the map has no georeference, so nothing can be placed on it")
        if bool(crs) != bool(map_crs):
            lacking = "map has" if crs else "zones have"
            notes.append(f"the {lacking} no coordinate system, so both are taken to be in the same")
        return cls(extent, crs if crs and map_crs and not systems.are_same(crs, map_crs) else None)

    def _reprojected(self, points: Array, direction: str = "FORWARD") -> Array:
        if self.crs is None:
            return points
        transformer = systems.transformer(self.crs, self.extent.georeference.crs)
        return np.column_stack(transformer.transform(*points.T, direction=direction))

    def points(self, points: Array) -> Array:
        """Some points as col and row. One that has no place in the map's system is not finite."""
        with np.errstate(invalid="ignore"):
            return self.extent.georeference.to_cells(self._reprojected(points))

    @cached_property
    def _lattice(self) -> Array:
        return self._reprojected(self.extent.lattice(_LATTICE), "INVERSE")

    @cached_property
    def _cell_size(self) -> float:
        """About that of the map's cells, in the shapes' unit."""
        lattice = self._lattice.reshape(_LATTICE, _LATTICE, 2)
        with np.errstate(invalid="ignore"):
            apart = np.linalg.norm(np.diff(lattice, axis=0), axis=2)
        apart = apart[np.isfinite(apart) & (apart > 0)]
        return (
            float(np.median(apart)) * (_LATTICE - 1) / self.extent.height if len(apart) else np.inf
        )

    def _boxes(self) -> list[Array] | None:
        """Boxes in the shapes' system that hold the map. None if that system does not reach."""
        assert self.crs
        if not np.isfinite(self._lattice).all():
            return None
        cells = self.extent.georeference.to_cells(self.extent.lattice(_LATTICE))
        off = abs(self.points(self._lattice) - cells)
        if graticule := self.extent.graticule:
            off[:, 0] = abs((off[:, 0] + 1) % graticule.cols_around - 1)
        if not (off < 1).all():
            return None
        box = np.array([self._lattice.min(axis=0), self._lattice.max(axis=0)])
        shifts = [0.0]
        if systems.require(self.crs).is_geographic:  # this knows of the poles, and of 180 degrees
            outline = self.extent.lattice(2)
            transformer = systems.transformer(self.crs, self.extent.georeference.crs)
            bounds = transformer.transform_bounds(
                *outline.min(axis=0), *outline.max(axis=0), direction="INVERSE"
            )
            box, turn = np.reshape(bounds, (2, 2)), 2 * np.pi / systems.radians_per_unit(self.crs)
            box[1, 0] += turn if box[1, 0] < box[0, 0] else 0
            shifts = [-turn, 0, turn]
        margin = (box[1] - box[0]) / 20
        return [
            np.concatenate([box[0] - margin, box[1] + margin]) + (shift, 0) * 2 for shift in shifts
        ]

    def whole(self, shapes: Array) -> Array:
        shapely = geo("shapely")
        if self.crs:
            longest = shapely.length(shapes).sum() / _MOST_VERTICES
            shapes = shapely.segmentize(shapes, max(_CELLS_TO_AN_EDGE * self._cell_size, longest))
        return np.asarray(shapely.transform(shapes, self.points))

    def on_the_map(self, polygons: Array) -> tuple[Array, Array]:
        """The pieces of some polygons that reach the map, and the index of each one's polygon."""
        shapely, owners = geo("shapely"), np.arange(len(polygons))
        if self.crs and (boxes := self._boxes()):
            polygons = np.concatenate([shapely.clip_by_rect(polygons, *box) for box in boxes])
            polygons, at = shapely.get_parts(polygons, return_index=True)
            owners = np.tile(owners, len(boxes))[at]
        polygons = self.whole(polygons)
        if not np.isfinite(shapely.get_coordinates(polygons)).all():
            raise InputError("some of its points have no place in the map's coordinate system")
        if graticule := self.extent.graticule:  # its longitudes may be counted another way round
            turns = [(turn * graticule.cols_around, 0) for turn in (-1, 0, 1)]
            polygons = np.concatenate(
                [shapely.transform(polygons, np.array(by).__add__) for by in turns]
            )
            owners = np.tile(owners, len(turns))
        left, top, right, bottom = shapely.bounds(polygons).T
        reaches = (
            (right > 0) & (left < self.extent.width) & (bottom > 0) & (top < self.extent.height)
        )
        return polygons[reaches], owners[reaches]


def _burn(shapes: Sequence[Any], values: Sequence[int], rows: range, cols: range) -> Array:
    """Each cell gets the value of the last shape that holds its centre."""
    rasterio, out = geo("rasterio"), np.zeros((len(rows), len(cols)), np.int32)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    if len(shapes):
        burns = [
            (shape.__geo_interface__, value) for shape, value in zip(shapes, values, strict=True)
        ]
        place = rasterio.Affine(1, 0, cols.start, 0, 1, rows.start)
        geo("rasterio.features").rasterize(burns, out=out, transform=place)
    return out


def _holds(shapes: Array, cols: range, rows: range) -> Array:
    return _burn(list(shapes), [1] * len(shapes), rows, cols) > 0


def _polygons_of(features: Features, notes: list[str]) -> tuple[Array, Array]:
    """Every polygon, also from within a collection, and the index of its feature."""
    shapely = geo("shapely")
    parts, owners = features.shapes, np.arange(len(features.shapes))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, at = shapely.get_parts(parts, return_index=True)
        owners = owners[at]
    is_drawn = ~shapely.is_missing(parts) & ~shapely.is_empty(parts)
    is_polygon = is_drawn & (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON)
    others = np.setdiff1d(owners[is_drawn], owners[is_polygon])
    if not is_polygon.any():
        cause = "it holds no polygon"
        if len(others):
            at = others[0]
            cause += f": feature {at + 1} is a {features.shapes[at].geom_type}"
            cause += "; for circles around points, give --radius"
        raise InputError(cause)
    if len(others):
        notes.append(f"--zones: {counted(len(others), 'feature')} with no polygon left out")
    return parts[is_polygon], owners[is_polygon]


def _by_zone(shapes: Array, zones: Array, count: int) -> list[Array]:
    order = zones.argsort(kind="stable")
    return np.split(shapes[order], zones[order].searchsorted(np.arange(1, count + 1)))


@dataclass(frozen=True)
class Polygons:
    extent: Extent
    values: list[str | None]  # the zones' names by code
    shapes: Array  # those that reach the map, in col and row
    codes: Array  # by shape
    cells_beyond: list[int]  # by code
    attributes: list[str | None]  # by code

    @classmethod
    def of(cls, features: Features, extent: Extent, notes: list[str]) -> "Polygons":
        polygons, owners = _polygons_of(features, notes)
        placing = Placing.of(features.crs, extent, notes)
        shapes, at = placing.on_the_map(polygons)
        names = [features.names[owner] for owner in owners]
        code_of = {name: code for code, name in enumerate(dict.fromkeys([None, *names]))}
        codes = np.array([code_of[name] for name in names])
        the_map = geo("shapely").box(0, 0, extent.width, extent.height)
        lacks_a_name = (codes[at] == 0) & geo("shapely").intersects(shapes, the_map)
        if lacks_a_name.any():
            owner = owners[at][lacks_a_name.argmax()]
            raise InputError(f"feature {owner + 1} has no {features.field}, and so no zone")
        is_named = codes[at] > 0
        shapes, on_the_map = shapes[is_named], codes[at][is_named]
        wholes = _by_zone(polygons, codes, len(code_of))
        pieces = _by_zone(shapes, on_the_map, len(code_of))
        beyond = [_cells_beyond(placing, *zone) for zone in zip(wholes, pieces, strict=True)]
        rows = defaultdict(list)
        for name, row in zip(features.names, features.rows, strict=True):
            rows[name].append(row)
        attributes = [name and as_json(rows[name]) for name in code_of]
        return cls(extent, list(code_of), shapes, on_the_map, beyond[: len(code_of)], attributes)

    def windows(self) -> list[ZoneWindow]:
        windows, by_zone = [], _by_zone(self.shapes, self.codes, len(self.values))
        for code, name in enumerate(self.values[1:], 1):
            rows = cols = range(0)
            if len(shapes := by_zone[code]):
                left, top, right, bottom = geo("shapely").total_bounds(shapes)
                rows = within(top, bottom, self.extent.height)
                cols = within(left, right, self.extent.width)
            holds = partial(_holds, shapes, cols)
            windows.append(
                ZoneWindow(
                    name or "", rows, cols, holds, self.cells_beyond[code], self.attributes[code]
                )
            )
        return windows

    def _refuse_overlap(self, one: Array, other: Array, differs: Array, top: int) -> None:
        """A centre on the line between two zones is no overlap, and goes to one of them."""
        shapely, (row, col) = geo("shapely"), np.nonzero(differs)
        one, other = one[differs] - 1, other[differs] - 1
        is_in_both = np.ones(len(row), bool)
        for down, across in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            x, y = col + 0.5 + across * _ON_THE_LINE, row + top + 0.5 + down * _ON_THE_LINE
            for burnt in (one, other):
                is_in_both[is_in_both] = shapely.contains_xy(
                    self.shapes[burnt[is_in_both]], x[is_in_both], y[is_in_both]
                )
        if is_in_both.any():
            at = is_in_both.argmax()
            names = (quoted(self.values[self.codes[burnt[at]]] or "") for burnt in (one, other))
            raise InputError(
                f"the zones {' and '.join(names)} overlap, at row {row[at] + top}, col {col[at]}; "
                "to measure each alone, give --cut-out"
            )

    def burnt(self, spool: Spool) -> Spooled:
        """Burn the zones into a grid that lies over the whole map."""
        shapely, (height, width) = geo("shapely"), (self.extent.height, self.extent.width)
        shapely.prepare(self.shapes)
        zone_of = np.concatenate(([0], self.codes)).astype(np.min_scalar_type(len(self.values)))
        index, step = shapely.STRtree(self.shapes), max(1, _BAND_CELLS // width)
        for top in range(0, height, step):
            rows = range(top, min(top + step, height))
            near = index.query(shapely.box(0, top, width, rows.stop)) + 1
            near = near[zone_of[near].argsort(kind="stable")]
            # The later polygon stays, so the two orders differ wherever two zones hold a cell.
            first, last = (
                _burn(list(self.shapes[order - 1]), order.tolist(), rows, range(width))
                for order in (near[::-1], near)
            )
            self._refuse_overlap(first, last, zone_of[first] != zone_of[last], top)
            spool.append(zone_of[last])
        return Spooled(self.values, spool)


def _cells_beyond(placing: Placing, polygons: Array, on_the_map: Array) -> int:
    """The cells that one zone would have if the grid went on past the map's rim."""
    if not len(on_the_map):
        return 0
    shapely, extent = geo("shapely"), placing.extent
    whole = placing.whole(polygons)
    whole = whole[np.isfinite(shapely.area(whole))]
    if not len(whole):
        return 0
    left, top, right, bottom = shapely.total_bounds(whole)
    if min(left, top, extent.width - right, extent.height - bottom) >= 0:
        return 0
    rows = range(int(top // 1), int(bottom // 1) + 1)
    cols = range(int(left // 1), int(right // 1) + 1)
    if len(rows) * len(cols) > _MOST_COUNTED:
        inside = shapely.clip_by_rect(on_the_map, 0, 0, extent.width, extent.height)
        return max(round(shapely.area(whole).sum() - shapely.area(inside).sum()), 0)
    down, across = np.array(rows) + 0.5, np.array(cols) + 0.5
    if extent.graticule:
        across %= extent.graticule.cols_around
    is_on_the_map = (
        ((down > 0) & (down < extent.height))[:, None] & (across > 0) & (across < extent.width)
    )
    return int((_holds(whole, cols, rows) & ~is_on_the_map).sum())
