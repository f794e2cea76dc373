"""Whether a map's areas and lengths are those on the ground, and the scale that makes them so."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.geo import systems
from gridlake.geo.georeference import Extent, Georeference
from gridlake.geo.scale import Scale

_TOLERANCE = 0.02  # the most by which a figure may be off
_TOLERANCE_OF_A_RADIUS = 0.05  # on the plane, which is kept where it will do, as FRAGSTATS uses it
_COARSEST_DEGREES = 5
_STEP = 10  # metres
_ADVICE = "give its true system with --crs, or --planar to measure it as it is"
_REPROJECT = (
    "reproject the map to a local system or to degrees, or give --planar to measure it on its "
    "plane, as FRAGSTATS does"
)


class Verdict(NamedTuple):
    """The scale that a map needs, or a refusal. With neither, it is measured as it is."""

    scale: Scale | None = None
    refusal: str | None = None  # why it cannot be measured in metres, and the flag that settles it


def _looks_like_degrees(extent: Extent) -> bool:
    size = float(np.hypot(*extent.georeference.steps.T).max())
    corners = extent.lattice(2)
    x, y = corners.T
    if x.min() < -180 - size or x.max() > 360 + size or abs(y).max() > 90 + size:
        return False
    # Whole numbers that start at about 0 only count the cells.
    starts_at_zero = bool((abs(corners).max(axis=1) <= size).any())
    return size < 1 or (size <= _COARSEST_DEGREES and not starts_at_zero)


def _directions(place: Georeference) -> Array:
    """Those of a row and of a column on the plane, each of length 1."""
    return np.asarray(place.steps / np.hypot(*place.steps.T)[:, None])


def _ground_steps(place: Georeference, points: Array) -> Array:
    """How far east and north on the ground a metre along a row leads, and one along a column.

    There is such a matrix for each of the points that is on the earth.
    """
    assert place.crs and place.metres_per_unit
    to_angles, radians = systems.transformer(place.crs, None), systems.radians_per_unit(place.crs)
    geodesics = systems.require(place.crs).get_geod()

    def in_degrees(places: Array) -> Array:
        return np.array(np.degrees(to_angles.transform(*places.T)) * radians)

    on_the_ground = np.empty((len(points), 2, 2))
    for side, direction in enumerate(_directions(place)):
        ends = points + direction * _STEP / place.metres_per_unit
        azimuth, _, length = geodesics.inv(*in_degrees(points), *in_degrees(ends))
        angle = np.radians(azimuth)
        on_the_ground[:, side] = (length / _STEP * np.array([np.sin(angle), np.cos(angle)])).T
    with np.errstate(invalid="ignore"):
        return np.asarray(on_the_ground[abs(np.linalg.det(on_the_ground)) > 0])


def _error(*ratios: Array) -> float:
    return max(float(abs(ratio - 1).max()) for ratio in ratios)


def _stretches(ground: Array, measured: Array) -> Array:
    """At each point, the most and the least of a measured distance over the true one."""
    return np.asarray(np.linalg.svd(np.linalg.solve(ground, measured), compute_uv=False))


def _plane_will_do(place: Georeference, ground: Array) -> bool:
    if not len(ground):
        return False
    stretches, sides = _stretches(ground, _directions(place)), 1 / np.linalg.norm(ground, axis=2)
    return (
        _error(stretches.prod(axis=1), sides.mean(axis=1)) <= _TOLERANCE
        and _error(stretches) <= _TOLERANCE_OF_A_RADIUS
    )


def _with_mean_scale(place: Georeference, ground: Array) -> Verdict:
    """Take the mean scale of some points, and find the figures that are then right at them all."""
    system = _name(place)
    areas, sides = abs(np.linalg.det(ground)), np.linalg.norm(ground, axis=2)
    area, (width, height) = areas.mean(), sides.mean(axis=0)
    if (area_error := _error(area / areas)) > _TOLERANCE:
        cause = f"the scale of {system} varies over the map, and puts areas {area_error:.1%} off"
        return Verdict(refusal=f"{cause}; {_REPROJECT}")

    # Edges run along rows and columns. They are also divided by areas, as in `ed` and `para`.
    side_ratios, area_ratios = (width, height) / sides, (area / areas)[:, None]
    edge_error = _error(side_ratios, side_ratios / area_ratios)
    # Distances take the cells for rectangles, while circles are drawn on cells that may lean.
    stretches = _stretches(ground, np.diag([width, height]))
    cosine = ((ground[:, 0] * ground[:, 1]).sum(axis=1) / sides.prod(axis=1)).mean()
    leaning = np.array([[width, 0], [height * cosine, area / width]])
    has_edges = edge_error <= _TOLERANCE
    has_distances = has_edges and _error(stretches) <= _TOLERANCE
    circle_error = _error(area_ratios / stretches**2)
    has_circle = has_distances and circle_error <= _TOLERANCE
    has_radii = has_edges and _error(_stretches(ground, leaning)) <= _TOLERANCE

    words = f"{system} distorts here, so the map is measured with its scale on the ground"
    if not has_edges:
        words += (
            f"; lengths would still be {edge_error:.1%} off, so perim, para, frac, pafrac, te, "
            "ed, enn, gyrate and circle are null"
        )
    elif not has_distances:
        words += (
            f"; distances would still be {_error(stretches):.1%} off, so enn, gyrate and circle "
            "are null"
        )
    elif not has_circle:
        words += f"; the metric circle would still be {circle_error:.1%} off, so it is null"
    # Rounding takes away the noise of the short steps, so an equal-area map has a scale of just 1.
    scale = Scale(
        area_scale=round(float(area / abs(np.linalg.det(_directions(place)))), 5),
        width_scale=round(float(width), 5) if has_edges else None,
        height_scale=round(float(height), 5) if has_edges else None,
        has_distances=has_distances,
        has_circle=has_circle,
        distortion=words,
        cosine=float(cosine) if has_radii else None,
    )
    return Verdict(scale)


def _name(place: Georeference) -> str:
    assert place.crs
    name = systems.require(place.crs).name
    return "its projection" if name == "unknown" else quoted(name)


def assess_cells(place: Georeference, cells: Array) -> Verdict:
    """Assess a projected map by a sample of its cells with data, given as col and row."""
    if not len(cells):
        return Verdict()
    ground = _ground_steps(place, place.to_map(cells + 0.5))
    if not len(ground):
        cause = f"its coordinates are no place on the earth in {_name(place)}"
        return Verdict(refusal=f"{cause}; {_ADVICE}")
    return Verdict() if _plane_will_do(place, ground) else _with_mean_scale(place, ground)


def _doubt_of_system(extent: Extent) -> str | None:
    """Why a map's coordinates do not tell the size of its cells, if they do not."""
    place = extent.georeference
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
    # GDAL keeps only the name of a system that it could not look up. Any other is a site's own.
    if not system.is_projected and (code := systems.code_by_name(system.name)):
        return f"only the name of {quoted(system.name)} was saved with it; give --crs {code}"
    return None


def assess(extent: Extent, cells_with_data: Callable[[], Array]) -> Verdict:
    """The scale that a map needs, or why it cannot be measured in metres.

    `cells_with_data` gives a sample of them, as col and row. It is called only if need be.
    """
    place = extent.georeference
    if place.transform is None or place.is_planar:
        return Verdict()
    if doubt := _doubt_of_system(extent):
        return Verdict(refusal=doubt)
    if place.crs is None or extent.graticule or not systems.require(place.crs).is_projected:
        return Verdict()
    if _plane_will_do(place, _ground_steps(place, extent.lattice(9))):
        return Verdict()
    # The empty corners of a continent's map may be distorted while all of its land is not.
    return assess_cells(place, cells_with_data())


def doubt_of_distances(place: Georeference, what: str) -> str | None:
    """Why distances in any direction cannot be right on a map, if they cannot."""
    if place.scale and place.scale.cosine is None:
        return (
            f"the scale of {_name(place)} varies over the map, and puts {what} "
            f"over {_TOLERANCE:.0%} off; {_REPROJECT}"
        )
    return None


def require_circles(place: Georeference) -> None:
    """Refuse a map on which a radius in metres cannot be right."""
    if doubt := doubt_of_distances(place, "the circles of --radius"):
        raise InputError(doubt)


def require_rectangles(place: Georeference, flag: str) -> None:
    """Refuse a map for a flag that takes its cells for rectangles of one size on the ground."""
    if place.scale and not place.scale.has_distances:
        raise InputError(
            f"{_name(place)} puts the lengths of {flag} over {_TOLERANCE:.0%} off here; "
            f"{_REPROJECT}"
        )
