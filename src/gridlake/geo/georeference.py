"""Where a grid lies on a map, and how that is measured: on a plane, or on the ellipsoid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gridlake.base.dense import Array
from gridlake.geo import systems
from gridlake.geo.scale import Scale, scale_columns

TRANSFORM = ("origin_x", "origin_y", "x_per_col", "y_per_col", "x_per_row", "y_per_row")


@dataclass(frozen=True)
class Ellipsoid:
    semi_major: float  # m
    eccentricity_squared: float

    @property
    def semi_minor(self) -> float:
        return float(self.semi_major * (1 - self.eccentricity_squared) ** 0.5)

    def reduced(self, latitude: Array) -> Array:
        """The latitude on the sphere that, when it is flattened, gives this ellipsoid."""
        flattened = self.semi_minor * np.sin(latitude)
        return np.asarray(np.arctan2(flattened, self.semi_major * np.cos(latitude)))

    def area_from_the_equator(self, latitude: Array) -> Array:
        """The area between the equator and a latitude, in a strip of one radian of longitude."""
        squared, sine = self.eccentricity_squared, np.sin(latitude)
        spherical = np.arctanh(squared**0.5 * sine) / squared**0.5 if squared else sine
        return np.asarray(self.semi_minor**2 / 2 * (sine / (1 - squared * sine**2) + spherical))

    def distance(self, longitudes_apart: Array, one: Array, other: Array) -> Array:
        """The distance between places at two reduced latitudes.

        sql/regions/macros/distance.sql explains it.
        """
        sine, other_sine = np.sin(one), np.sin(other)
        along = np.cos(one) * np.cos(other) * np.sin(longitudes_apart / 2) ** 2
        haversine = np.clip(np.sin((one - other) / 2) ** 2 + along, 1e-30, 1)
        arc = 2 * np.arcsin(np.sqrt(haversine))
        rising = (sine - other_sine) ** 2 / (4 * haversine)
        high = ((sine + other_sine) ** 2 + 1e-14) / (4 * (1 - haversine) + 1e-14)
        high = np.minimum(high, 1 - rising)
        northward = (rising + high + (rising - high) * np.sin(arc) / arc) / 2
        return np.asarray(
            self.semi_major * arc * np.sqrt(1 - self.eccentricity_squared * northward)
        )


@dataclass(frozen=True)
class Graticule:
    """The place of a map whose rows follow parallels, and whose columns follow meridians."""

    crs: str
    origin: tuple[float, float]
    y_per_row: float
    radians_per_col: float

    @property
    def ellipsoid(self) -> Ellipsoid:
        shape = systems.require(self.crs).ellipsoid
        squared = 1 - (shape.semi_minor_metre / shape.semi_major_metre) ** 2
        return Ellipsoid(shape.semi_major_metre, squared)

    @property
    def cols_around(self) -> float:
        """The columns that would go once round the earth."""
        return 2 * np.pi / self.radians_per_col

    def latitudes(self, rows: Array) -> Array:
        """The latitudes, in radians, at some distances in rows from the map's top edge.

        Past a pole they are past the pole's own.
        """
        y = self.origin[1] + rows * self.y_per_row
        if not systems.require(self.crs).is_geographic:
            x = np.full(len(y), self.origin[0])
            _, inverse = systems.transformer(self.crs, None).transform(x, y)
            y = np.where(np.isfinite(inverse), inverse, np.sign(y) * 999)
        return y * systems.radians_per_unit(self.crs)

    def has_rows(self, rows: Array) -> Array:
        """Whether each row's centre is on the earth."""
        return np.asarray(abs(self.latitudes(rows + 0.5)) <= np.pi / 2 + 1e-9)

    def reduced_latitudes(self, rows: Array) -> Array:
        return self.ellipsoid.reduced(self.latitudes(rows).clip(-np.pi / 2, np.pi / 2))

    def row_sizes(self, height: int) -> dict[str, Array]:
        """The columns of the table `row_sizes`."""
        shape, rows = self.ellipsoid, np.arange(height + 1)
        edges = self.latitudes(rows).clip(-np.pi / 2, np.pi / 2)
        reduced, meridian = shape.reduced(edges), np.zeros(height)
        faces = self.radians_per_col * shape.semi_major * np.cos(reduced)
        geodesics = systems.require(self.crs).get_geod()
        *_, sides = geodesics.inv(meridian, edges[:-1], meridian, edges[1:], radians=True)
        return {
            "row": rows[:-1],
            "cell_area": self.radians_per_col * abs(np.diff(shape.area_from_the_equator(edges))),
            "top_face": faces[:-1],
            "bottom_face": faces[1:],
            "side_face": np.asarray(sides),
            "top": reduced[:-1],
            "middle": self.reduced_latitudes(rows[:-1] + 0.5),
            "bottom": reduced[1:],
        }


@dataclass(frozen=True)
class Georeference:
    transform: tuple[float, ...] | None = None  # in the order of TRANSFORM
    crs: str | None = None
    is_planar: bool = False  # a projected map is to be measured on its plane, however it distorts
    scale: Scale | None = None  # set once the map is known to need one

    @classmethod
    def of_affine(cls, at: Any, crs: str | None) -> "Georeference":
        """From the first six numbers of rasterio's `Affine`."""
        a, b, c, d, e, f = map(float, at[:6])
        return cls((c, f, a, d, b, e), crs)

    @classmethod
    def of_columns(cls, row: dict[str, Any]) -> "Georeference":
        """The reverse of `columns`."""
        transform = tuple(row[name] for name in TRANSFORM)
        return cls(None if None in transform else transform, row["crs"])

    @property
    def _unit(self) -> tuple[str | None, float | None]:
        return systems.unit_of(self.crs) if self.crs and self.transform else (None, None)

    @property
    def unit(self) -> str | None:
        """The unit of the map's axes."""
        return self._unit[0]

    @property
    def metres_per_unit(self) -> float | None:
        """The length of the map's unit, or None for an angle. With no unit, it is taken to be 1."""
        return self._unit[1] if self.unit else 1.0

    @property
    def steps(self) -> Array:
        """The x and y of a step to the next column, and of one to the next row."""
        return np.reshape(self.transform[2:] if self.transform else (1.0, 0, 0, 1.0), (2, 2))

    @property
    def side_scales(self) -> tuple[float, float]:
        """What a cell's width and height on the plane are multiplied by."""
        if self.scale and self.scale.width_scale and self.scale.height_scale:
            return self.scale.width_scale, self.scale.height_scale
        return 1, 1

    @property
    def sides(self) -> Array:
        """A cell's width and height in metres, unless the map is measured on the ellipsoid."""
        return np.asarray(
            np.hypot(*(self.steps * (self.metres_per_unit or 1)).T) * self.side_scales
        )

    @property
    def ground_steps(self) -> Array:
        """`steps` in metres. With a scale they are turned so that a row runs along x."""
        if self.scale is None or self.scale.cosine is None:
            return self.steps * (self.metres_per_unit or 1)
        width, height = self.sides
        return np.array([[width, 0], [height * self.scale.cosine, self.cell_area / width]])

    @property
    def cell_area(self) -> float:
        """A cell's area in square metres, unless the map is measured on the ellipsoid."""
        along, down = self.steps * (self.metres_per_unit or 1)
        on_the_plane = float(abs(along[0] * down[1] - along[1] * down[0]))
        return on_the_plane * self.scale.area_scale if self.scale else on_the_plane

    @property
    def longest_side(self) -> float | None:
        """A cell's longer side in metres. None for angles, and for no rectangle of a known size."""
        along, down = self.steps
        width, height = np.hypot(*along), np.hypot(*down)
        if self.metres_per_unit is None or abs(along @ down) > 1e-3 * width * height:
            return None
        if self.scale and not self.scale.has_distances:
            return None
        return float(self.sides.max())

    def to_map(self, cells: Array) -> Array:
        """Points as x and y, from col and row. A cell's centre is at the halves."""
        return np.asarray(cells @ self.steps + (self.transform or (0, 0))[:2])

    def to_cells(self, points: Array) -> Array:
        from_the_origin = points - (self.transform or (0, 0))[:2]
        return np.linalg.solve(self.steps.T, from_the_origin.T).T

    def columns(self) -> dict[str, Any]:
        """The georeference as columns of the table `parameters`."""
        numbers = dict(zip(TRANSFORM, self.transform or [None] * 6, strict=True))
        return {"crs": self.crs, "map_unit": self.unit, **numbers}


def in_degrees(place: Georeference) -> Georeference:
    """Give WGS 84 to coordinates that are named as longitude and latitude.

    They stay as they are if they have a system, or cannot be degrees.
    """
    if place.crs or place.transform is None:
        return place
    longitude, latitude = place.to_map(np.array([0.5, 0.5]))
    if abs(longitude) > 360 or abs(latitude) > 90:
        return place
    return replace(place, crs=systems.as_wkt(systems.LONGITUDE_AND_LATITUDE))


@dataclass(frozen=True)
class Extent:
    """A map without its cells."""

    height: int
    width: int
    georeference: Georeference

    @cached_property
    def graticule(self) -> Graticule | None:
        """The map's graticule if it is measured on the ellipsoid, and otherwise None."""
        crs, transform = self.georeference.crs, self.georeference.transform
        if crs is None or transform is None or not (radians := systems.radians_per_x(crs)):
            return None
        if self.georeference.is_planar and self.georeference.metres_per_unit:
            return None
        origin_x, origin_y, x_per_col, y_per_col, x_per_row, y_per_row = transform
        if y_per_col or x_per_row:
            return None
        graticule = Graticule(crs, (origin_x, origin_y), y_per_row, abs(x_per_col * radians))
        return graticule if graticule.has_rows(np.array([0, self.height - 1])).all() else None

    def lattice(self, points_to_a_side: int) -> Array:
        """Points all over the map, up to its rim, as x and y."""
        cols, rows = (np.linspace(0, side, points_to_a_side) for side in (self.width, self.height))
        return self.georeference.to_map(np.stack(np.meshgrid(cols, rows), -1).reshape(-1, 2))

    def measures(self) -> dict[str, Any]:
        """The columns of `regions.parameters` that say how the map is measured."""
        place, graticule = self.georeference, self.graticule
        ellipsoid = graticule.ellipsoid if graticule else None
        metres = None if graticule else place.metres_per_unit
        middle = place.to_map(np.array([self.width, self.height]) / 2)
        shift = systems.datum_shift(place.crs, *middle) if place.crs else (None, None)
        return {
            "projection": systems.canonical(place.crs) if place.crs else None,
            "bare_projection": systems.without_datum(place.crs) if place.crs else None,
            "datum_shift_x": shift[0],
            "datum_shift_y": shift[1],
            "measured_on": "ellipsoid" if graticule else "plane" if metres else "cells",
            "metres_per_unit": metres,
            "radians_per_col": graticule.radians_per_col if graticule else None,
            "semi_major": ellipsoid.semi_major if ellipsoid else None,
            "eccentricity_squared": ellipsoid.eccentricity_squared if ellipsoid else None,
            "is_planar": place.is_planar and not graticule,
            **scale_columns(place.scale),
        }

    @cached_property
    def cell_sides(self) -> tuple[Array, Array]:
        """The width and the height of the cells in each row, in metres."""
        if self.graticule:
            sizes = self.graticule.row_sizes(self.height)
            return (sizes["top_face"] + sizes["bottom_face"]) / 2, sizes["side_face"]
        width, height = self.georeference.sides
        return np.full(self.height, width), np.full(self.height, height)

    def longest_side(self) -> float | None:
        """The longest side of any cell, in metres. None unless all are rectangles of known size."""
        if self.graticule:
            sizes = self.graticule.row_sizes(self.height)
            return float(
                max(sizes[face].max() for face in ("top_face", "bottom_face", "side_face"))
            )
        return self.georeference.longest_side
