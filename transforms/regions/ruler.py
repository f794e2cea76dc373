"""Measuring on a run's map. Rows are the map's own, with a zone's offset added.

Lengths are in cell widths on the plane, and in metres on the ellipsoid, as in the SQL. A place
along the map's height is its `y`: a length on the plane, and a reduced latitude on the ellipsoid.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gridlake.base.dense import Array
from gridlake.engine.stored_tables import StoredTables
from gridlake.geo.georeference import Ellipsoid, Georeference
from gridlake.geo.scale import Scale


class Boxes(NamedTuple):
    """The first and last rows and columns of some cells."""

    top: Array
    bottom: Array
    left: Array
    right: Array

    def at(self, chosen: Array) -> "Boxes":
        return Boxes(*(side[chosen] for side in self))


def _gap(first: Array, last: Array, other_first: Array, other_last: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(other_first - last, first - other_last), 0))


@dataclass(frozen=True)
class Plane:
    aspect: float
    metres: float  # in a cell's width

    def y(self, rows: Array) -> Array:
        return rows * self.aspect

    def y_within(self, rows: Array, part: Array) -> Array:
        """The `y` at some part of the way from a row's top to its bottom."""
        return np.asarray((rows + part - 0.5) * self.aspect)

    def distance(self, cols: Array, y: Array, other_y: Array) -> Array:
        return np.asarray(np.sqrt(np.square(cols, dtype=float) + (y - other_y) ** 2))

    def widths(self, rows: Array) -> Array:
        return np.ones(len(rows))

    def heights(self, rows: Array) -> Array:
        return np.full(len(rows), self.aspect)

    def least_height(self, top: int, bottom: int) -> float:
        """The distance from one row's centres to the next's."""
        return self.aspect

    def areas(self, rows: Array) -> Array:
        return np.ones(len(rows))

    def cols_apart(self, one: Boxes, other: Boxes) -> Array:
        return _gap(one.left, one.right, other.left, other.right)

    def at_least(self, one: Boxes, other: Boxes) -> Array:
        """A distance that no two cells of two boxes are under."""
        rows = _gap(one.top, one.bottom, other.top, other.bottom)
        return self.distance(self.cols_apart(one, other), self.y(rows), np.zeros(1))

    def round_the_back(self, spans: Boxes, width: int) -> Array:
        return np.full(1, np.inf)


@dataclass(frozen=True)
class Ground:
    ellipsoid: Ellipsoid
    radians_per_col: float
    sizes: dict[str, Array]  # the columns of `row_sizes`
    metres: float = 1

    def y(self, rows: Array) -> Array:
        return self.sizes["middle"][rows]

    def y_within(self, rows: Array, part: Array) -> Array:
        top = self.sizes["top"][rows]
        return np.asarray(top + part * (self.sizes["bottom"][rows] - top))

    def distance(self, cols: Array, y: Array, other_y: Array) -> Array:
        return self.ellipsoid.distance(cols * self.radians_per_col, y, other_y)

    def widths(self, rows: Array) -> Array:
        return np.asarray((self.sizes["top_face"][rows] + self.sizes["bottom_face"][rows]) / 2)

    def heights(self, rows: Array) -> Array:
        return self.sizes["side_face"][rows]

    def least_height(self, top: int, bottom: int) -> float:
        return 0.99 * float(self.sizes["side_face"][max(top, 0) : bottom + 1].min())

    def areas(self, rows: Array) -> Array:
        return self.sizes["cell_area"][rows]

    @property
    def _cols_around(self) -> float:
        return 2 * math.pi / self.radians_per_col

    def cols_apart(self, one: Boxes, other: Boxes) -> Array:
        """The columns between two boxes, by the shorter way round the earth."""
        furthest = np.maximum(other.right - one.left, one.right - other.left)
        directly = _gap(one.left, one.right, other.left, other.right)
        return np.asarray(np.minimum(directly, np.maximum(self._cols_around - furthest, 0)))

    def at_least(self, one: Boxes, other: Boxes) -> Array:
        """The least chord, as an arc of the flattest circle that fits the ellipsoid anywhere."""
        major, minor = self.ellipsoid.semi_major, self.ellipsoid.semi_minor
        radius, height = self.sizes["radius"], self.sizes["height"]
        row = np.clip(other.top, one.top, one.bottom)
        other_row = np.clip(row, other.top, other.bottom)
        along = (radius[row] - radius[other_row]) ** 2 + (height[row] - height[other_row]) ** 2
        narrowest = [np.minimum(radius[boxes.top], radius[boxes.bottom]) for boxes in (one, other)]
        half_angle = self.cols_apart(one, other) * (self.radians_per_col / 2)
        chord = np.sqrt(along + 4 * narrowest[0] * narrowest[1] * np.sin(half_angle) ** 2)
        flattest = major**2 / minor
        return np.asarray(2 * flattest * np.arcsin(chord / (2 * flattest)) * (1 - 1e-9))

    def round_the_back(self, spans: Boxes, width: int) -> Array:
        """A distance from each span within which no cell lies by way of the map's rim."""
        cols = np.minimum(spans.left, width - 1 - spans.right) + self._cols_around - width + 1
        angle = np.clip(cols * self.radians_per_col, 0, math.pi / 2)
        return np.asarray(self.sizes["radius"][spans.top] * np.sin(angle))


Ruler = Plane | Ground


def place_of(parameters: dict[str, Any]) -> Georeference:
    """A run's georeference, with the scale by which it was measured."""
    return replace(Georeference.of_columns(parameters), scale=Scale.of_columns(parameters))


def ruler_of(tables: StoredTables) -> Ruler:
    grid = tables.parameters
    if grid["measured_on"] != "ellipsoid":
        place = place_of(grid)
        width, height = np.hypot(*place.steps.T) * place.side_scales
        return Plane(height / width, width * (grid["metres_per_unit"] or math.nan))
    ellipsoid = Ellipsoid(grid["semi_major"], grid["eccentricity_squared"])
    rows = tables.scan("row_sizes").drop("run_id", "job", "input").sort("row").collect()
    sizes = {column.name: column.to_numpy() for column in rows}
    # Each row's distance from the earth's axis, and from the plane of the equator.
    sizes["radius"] = ellipsoid.semi_major * np.cos(sizes["middle"])
    sizes["height"] = ellipsoid.semi_minor * np.sin(sizes["middle"])
    return Ground(ellipsoid, grid["radians_per_col"], sizes)
