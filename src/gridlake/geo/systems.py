"""Coordinate systems, as pyproj understands them. Each is passed around as its text."""

import re
import tempfile
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.errors import GridlakeError, InputError, optional
from gridlake.base.text import quoted

LONGITUDE_AND_LATITUDE = "EPSG:4326"

_ARC_INFO = re.compile(r"\s*projection\s", re.I)  # the lines of an old .prj start so
_ARC_INFO_UNITS = {
    "meters": ("metre", 1.0),
    "feet": ("US survey foot", 1200 / 3937),
    "dd": ("degree", None),
    "ds": ("arc-second", None),
}
# Parameters of a PROJ string that do not move a cell.
_IMMATERIAL = ("no_defs", "type", "towgs84", "nadgrids", "wktext", "vunits", "geoidgrids")
_OF_THE_DATUM = ("datum", "title", "ellps", "a", "b", "rf", "f", "R")


@cache
def _pyproj() -> Any:
    import pyproj  # slow to import, and most grids have no coordinate system

    warnings.filterwarnings("ignore", "You will likely lose important projection information")
    return pyproj


def _arc_info_as_wkt(text: str) -> str:
    """Only GDAL knows this form, and only beside a grid."""
    with suppress(GridlakeError), tempfile.TemporaryDirectory() as folder:
        rasterio = optional("rasterio", "geo", "Reading an Arc/Info .prj")
        Path(folder, "a.prj").write_text(text, "utf-8")
        grid = Path(folder, "a.asc")
        grid.write_text("ncols 1\nnrows 1\nxllcorner 1\nyllcorner 1\ncellsize 1\n1\n")
        with rasterio.open(grid) as raster:
            # GDAL falls back on degrees for a projection that it cannot make out.
            if raster.crs and raster.crs.is_geographic == ("geographic" in text.lower()):
                return str(raster.crs.to_wkt())
    return ""


@lru_cache(maxsize=64)
def parse(text: str) -> Any:
    """The horizontal part of a system, or None if the text is none."""
    pyproj = _pyproj()
    if _ARC_INFO.match(text):
        text = _arc_info_as_wkt(text)
    if set(text) & set("[:+"):  # pyproj would take any other text for a name, and guess
        with suppress(pyproj.exceptions.CRSError):
            return pyproj.CRS.from_user_input(text).to_2d()
    return None


def require(text: str) -> Any:
    """Parse a system, or raise InputError."""
    if (system := parse(text)) is None:
        hint = "; an Arc/Info .prj needs the extra 'geo'" if _ARC_INFO.match(text) else ""
        raise InputError(f"{quoted(text)} is no coordinate system that PROJ knows{hint}")
    return system


def as_wkt(given: object) -> str:
    """Well-known text for a code such as EPSG:32617, or for another library's CRS."""
    text = given.to_wkt() if hasattr(given, "to_wkt") else str(given)
    if isinstance(given, int):
        text = f"EPSG:{given}"
    if "[" in text:
        return text
    try:
        return str(require(text).to_wkt("WKT1_GDAL"))
    except _pyproj().exceptions.CRSError:  # the older form cannot hold every projection
        return str(require(text).to_wkt())


def of_grid_mapping(attributes: dict[str, Any]) -> str | None:
    """The system that the attributes of a NetCDF grid mapping describe, if they describe one."""
    if text := attributes.get("crs_wkt") or attributes.get("spatial_ref"):
        return str(text)
    with suppress(_pyproj().exceptions.CRSError, KeyError):
        return str(_pyproj().CRS.from_cf(attributes).to_wkt())
    return None


def code_by_name(name: str) -> str | None:
    """The code of the system that PROJ knows by some name, such as EPSG:3857."""
    pyproj = _pyproj()
    with suppress(pyproj.exceptions.CRSError):
        if code := pyproj.CRS(name).to_authority():
            return ":".join(code)
    return None


def unit_of(text: str) -> tuple[str | None, float | None]:
    """The name of a system's unit, and its length in metres unless it is an angle."""
    if not _ARC_INFO.match(text) and (system := parse(text)) is not None and system.axis_info:
        axis = system.axis_info[0]
        name = {"degree": "degree", "meter": "metre"}.get(axis.unit_name.lower(), axis.unit_name)
        return name, None if system.is_geographic else axis.unit_conversion_factor
    lines = (line.split() for line in text.lower().splitlines())
    settings = {words[0]: words[1] for words in lines if len(words) > 1}
    usual = "dd" if settings.get("projection") == "geographic" else ""
    return _ARC_INFO_UNITS.get(settings.get("units", usual), (None, None))


@lru_cache(maxsize=64)
def canonical(text: str) -> str | None:
    """One spelling for each system: a PROJ string, which has no order of axes, with its datum."""
    if (system := parse(text)) is None or not (system.is_geographic or system.is_projected):
        return None
    try:
        words = system.to_proj4().split()
    except _pyproj().exceptions.CRSError:
        return None
    kept = []
    for word in words:
        name, _, value = word.lstrip("+").partition("=")
        with suppress(ValueError):
            word = f"+{name}={float(value):.10g}"
        if name not in _IMMATERIAL:
            kept.append(word)
    # PROJ strings name only a few datums. Two others on one ellipsoid may lie 200 m apart.
    datum = system.datum.name.removesuffix(" ensemble")
    if not any(word.startswith("+datum=") for word in kept) and "unknown" not in datum.lower():
        kept.append(f"+title={'_'.join(datum.split())}")
    return " ".join(kept)


def without_datum(text: str) -> str | None:
    """One spelling for all systems that differ only in their datum, and not in its ellipsoid."""
    if (spelt := canonical(text)) is None:
        return None
    kept = [word for word in spelt.split() if word[1:].partition("=")[0] not in _OF_THE_DATUM]
    shape = require(text).ellipsoid
    return f"{' '.join(kept)} +a={shape.semi_major_metre:.1f} +b={shape.semi_minor_metre:.1f}"


def datum_shift(text: str, x: float, y: float) -> tuple[float, float] | tuple[None, None]:
    """How far a point would move on its map, if its longitude and latitude were those of WGS 84."""
    if (spelt := canonical(text)) is None:
        return None, None
    if "+datum=WGS84" in spelt:
        return 0.0, 0.0
    with suppress(InputError):
        radians = np.radians(transformer(text, LONGITUDE_AND_LATITUDE).transform(x, y))
        angles = radians / radians_per_unit(text)
        moved = transformer(text, None).transform(*angles, direction="INVERSE")
        if np.isfinite(moved).all():
            return float(moved[0] - x), float(moved[1] - y)
    return None, None


def are_same(one: str, other: str) -> bool:
    return one == other or bool(require(one).equals(require(other), ignore_axis_order=True))


@lru_cache(maxsize=64)
def transformer(source: str, target: str | None) -> Any:
    """A transformer of x and y between two systems.

    With no `target`, it gives the source's own longitude and latitude. Longitudes go on past 180
    degrees, so that a map that crosses it stays in one piece.
    """
    pyproj, start = _pyproj(), require(source)
    end = start.geodetic_crs if target is None else require(target)
    try:
        return pyproj.Transformer.from_crs(start, end, always_xy=True, force_over=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"cannot reproject from {quoted(start.name)}: {error}") from error


def radians_per_unit(text: str) -> float:
    """The radians in a unit of a system's longitude and latitude, which a few give in grads."""
    system = require(text)
    angles = system if system.is_geographic else system.geodetic_crs
    return float(angles.axis_info[0].unit_conversion_factor)


@lru_cache(maxsize=64)
def radians_per_x(text: str) -> float | None:
    """The radians of longitude in a unit of x.

    None unless x follows from the longitude alone, and y from the latitude alone.
    """
    if (system := parse(text)) is None or not (system.is_geographic or system.is_projected):
        return None
    if system.is_geographic:
        return radians_per_unit(text)
    with suppress(InputError):
        # On several meridians, because on the central one x is constant in most projections.
        longitudes, latitudes = np.meshgrid([10.0, 20.0, 30.0], [-25.0, 10.0, 40.0])
        x, y = transformer(text, None).transform(longitudes, latitudes, direction="INVERSE")
        if (
            np.isfinite([x, y]).all()
            and max(np.ptp(x, axis=0).max(), np.ptp(y, axis=1).max()) < 1e-6
        ):
            return float(10 * radians_per_unit(text) / (x[0, 1] - x[0, 0]))
    return None
