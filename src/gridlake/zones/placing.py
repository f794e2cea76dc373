"""Bringing shapes from their own coordinate system on to a map's grid, as col and row.

An edge is straight in its own system, so it gets more vertices before it is reprojected. What lies
far from the map is cut off first: it may have no place in the map's system, or turn inside out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo import systems
from gridlake.geo.georeference import Extent
from gridlake.zones.layers import geo

_LATTICE = 33  # points to a side
_CELLS_TO_AN_EDGE = 4
_MOST_VERTICES = 2_000_000


@dataclass(frozen=True)
class Placing:
    extent: Extent
    crs: str | None  # that of the shapes, if it is not the map's

    @classmethod
    def of(cls, crs: str | None, extent: Extent, notes: list[str]) -> "Placing":
        own = extent.georeference.crs
        if extent.georeference.transform is None:
            raise InputError("the map has no georeference, so nothing can be placed on it")
        if bool(crs) != bool(own):
            lacking = "map has" if crs else "zones have"
            notes.append(f"the {lacking} no coordinate system, so both are taken to be in the same")
        return cls(extent, crs if crs and own and not systems.are_same(crs, own) else None)

    def _reprojected(self, points: Array, direction: str = "FORWARD") -> Array:
        if self.crs is None:
            return points
        transformer = systems.transformer(self.crs, self.extent.georeference.crs)
        return np.column_stack(transformer.transform(*points.T, direction=direction))

    def points(self, points: Array) -> Array:
        """One that has no place in the map's system is not finite."""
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
