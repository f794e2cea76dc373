"""Sizes and distances on the ground, for a map whose rows follow parallels. Angles are radians."""

from dataclasses import dataclass

import numpy as np

from gridlake.base.dense import Array
from gridlake.geo import systems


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
        """For a strip of one radian of longitude."""
        squared, sine = self.eccentricity_squared, np.sin(latitude)
        spherical = np.arctanh(squared**0.5 * sine) / squared**0.5 if squared else sine
        return np.asarray(self.semi_minor**2 / 2 * (sine / (1 - squared * sine**2) + spherical))

    def distance(self, longitudes_apart: Array, one: Array, other: Array) -> Array:
        """Between places at two reduced latitudes. sql/regions/macros/distance.sql explains it."""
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
        """At some distances from the map's top edge, in rows. Past a pole they are past its own."""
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
