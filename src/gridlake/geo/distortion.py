"""Whether a map's areas and lengths, as they would be measured, are those on the ground."""

from collections.abc import Callable

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.text import quoted
from gridlake.geo import systems
from gridlake.geo.georeference import Extent, Georeference

# The most by which each may be off.
_TOLERANCES = {"areas": 0.02, "lengths": 0.02, "circles": 0.05}
_COARSEST_DEGREES = 5
_STEP = 10  # metres
_ADVICE = "give its true system with --crs, or --planar to measure it as it is"


def _looks_like_degrees(extent: Extent) -> bool:
    size = float(np.hypot(*extent.georeference.steps.T).max())
    corners = extent.lattice(2)
    x, y = corners.T
    if x.min() < -180 - size or x.max() > 360 + size or abs(y).max() > 90 + size:
        return False
    # Whole numbers that start at about 0 only count the cells.
    starts_at_zero = bool((abs(corners).max(axis=1) <= size).any())
    return size < 1 or (size <= _COARSEST_DEGREES and not starts_at_zero)


def _errors(place: Georeference, points: Array) -> dict[str, float] | None:
    """The most by which a projection is off at some points. None if none is on the earth."""
    assert place.crs and place.metres_per_unit
    to_angles, radians = systems.transformer(place.crs, None), systems.radians_per_unit(place.crs)
    geodesics = systems.require(place.crs).get_geod()

    def in_degrees(places: Array) -> Array:
        return np.array(np.degrees(to_angles.transform(*places.T)) * radians)

    # Where a short step along a row leads on the ground, and one along a column: east and north.
    directions = place.steps / np.hypot(*place.steps.T)[:, None]
    on_the_ground = np.empty((len(points), 2, 2))
    for side, direction in enumerate(directions):
        ends = points + direction * _STEP / place.metres_per_unit
        azimuth, _, length = geodesics.inv(*in_degrees(points), *in_degrees(ends))
        angle = np.radians(azimuth)
        on_the_ground[:, side] = (length / _STEP * np.array([np.sin(angle), np.cos(angle)])).T
    with np.errstate(invalid="ignore"):
        on_the_ground = on_the_ground[abs(np.linalg.det(on_the_ground)) > 0]
    if not len(on_the_ground):
        return None
    # A small circle on the ground is an ellipse on the map, with these half axes.
    axes = np.linalg.svd(np.linalg.solve(on_the_ground, directions), compute_uv=False)
    sides = 1 / np.linalg.norm(on_the_ground, axis=2)
    scales = {"areas": axes.prod(axis=1), "lengths": sides.mean(axis=1), "circles": axes}
    return {name: float(abs(scale - 1).max()) for name, scale in scales.items()}


def _distortion(place: Georeference, points: Array) -> str | None:
    assert place.crs
    name = systems.require(place.crs).name
    system = "its projection" if name == "unknown" else quoted(name)
    if (errors := _errors(place, points)) is None:
        return f"its coordinates are no place on the earth in {system}; {_ADVICE}"
    off = [f"{what} {error:.1%}" for what, error in errors.items() if error > _TOLERANCES[what]]
    if not off:
        return None
    return (
        f"{system} puts {' and '.join(off)} off here; reproject the map to a local system or to "
        "degrees, or give --planar to measure it on its plane, as FRAGSTATS does"
    )


def refusal(extent: Extent, cells_with_data: Callable[[], Array]) -> str | None:
    """Why a map cannot be measured in metres, with the flag that settles it. None if it can.

    `cells_with_data` gives a sample of them, as col and row. It is called only if need be.
    """
    place = extent.georeference
    if place.transform is None or place.is_planar:
        return None
    if place.metres_per_unit is None:
        if extent.graticule:
            return None
        return (
            "its system is in degrees, but its rows are no parallels of the earth; "
            "give its true system with --crs, or reproject it with north up"
        )
    if _looks_like_degrees(extent):
        label = "its coordinate system is not" if place.crs else "it has no coordinate system"
        return (
            f"its coordinates look like degrees, but {label}; give --crs EPSG:4326 or its true "
            "system, or --planar if they are lengths"
        )
    if place.crs is None or extent.graticule:
        return None
    if (system := systems.parse(place.crs)) is None:
        return f"{quoted(place.crs)} is no coordinate system that PROJ knows; {_ADVICE}"
    if not system.is_projected:
        # GDAL keeps only the name of a system that it could not look up. Any other is a site's own.
        if code := systems.code_by_name(system.name):
            return f"only the name of {quoted(system.name)} was saved with it; give --crs {code}"
        return None
    # The empty corners of a continent's map may be distorted while all of its land is not.
    if _distortion(place, extent.lattice(9)) and len(cells := cells_with_data()):
        return _distortion(place, place.to_map(cells + 0.5))
    return None
