"""Coordinate systems, as pyproj understands them. Each is passed around as its text."""

import re
import tempfile
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.errors import GridlakeError, InputError, optional
from gridlake.terminal import quoted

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


@cache
def _pyproj() -> Any:
    import pyproj  # slow to import, and most grids have no coordinate system

    pyproj.network.set_network_enabled(False)  # type: ignore[attr-defined]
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
    if (system := parse(text)) is None:
        hint = "; an Arc/Info .prj needs the extra 'geo'" if _ARC_INFO.match(text) else ""
        raise InputError(f"{quoted(text)} is no coordinate system that PROJ knows{hint}")
    return system


def as_wkt(given: object) -> str:
    """Well-known text for a code such as EPSG:32617, or for another library's CRS."""
    text = given.to_wkt() if hasattr(given, "to_wkt") else str(given)
    if isinstance(given, int):
        text = f"EPSG:{given}"
    return text if "[" in text else str(require(text).to_wkt("WKT1_GDAL"))


def unit_of(text: str) -> tuple[str | None, float | None]:
    """The name of a system's unit, and its length in metres unless it is an angle."""
    if not _ARC_INFO.match(text) and (system := parse(text)) is not None and system.axis_info:
        axis = system.axis_info[0]
        name = {"degree": "degree", "meter": "metre"}.get(axis.unit_name.lower(), axis.unit_name)
        return name, None if system.is_geographic else axis.unit_conversion_factor
    settings = dict(words[:2] for line in text.lower().splitlines() if (words := line.split())[1:])
    usual = "dd" if settings.get("projection") == "geographic" else ""
    return _ARC_INFO_UNITS.get(settings.get("units", usual), (None, None))


@lru_cache(maxsize=64)
def canonical(text: str) -> str | None:
    """One spelling for each system: a PROJ string, which has no names and no order of axes."""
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
    return " ".join(kept)


def are_same(one: str, other: str) -> bool:
    if one == other or require(one).equals(require(other), ignore_axis_order=True):
        return True
    return canonical(one) is not None and canonical(one) == canonical(other)


@lru_cache(maxsize=64)
def transformer(source: str, target: str | None) -> Any:
    """From x and y to x and y; with no `target`, to the source's own longitude and latitude.

    Longitudes go on past 180 degrees, so that a map that crosses it stays in one piece.
    """
    pyproj, start = _pyproj(), require(source)
    end = start.geodetic_crs if target is None else require(target)
    try:
        return pyproj.Transformer.from_crs(start, end, always_xy=True, force_over=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"cannot reproject from {quoted(start.name)}: {error}") from error


def radians_per_unit(text: str) -> float:
    """Of a system's longitude and latitude, which a few give in grads."""
    system = require(text)
    angles = system if system.is_geographic else system.geodetic_crs
    return float(angles.axis_info[0].unit_conversion_factor)


@lru_cache(maxsize=64)
def radians_per_x(text: str) -> float | None:
    """For a system in which x follows from the longitude alone, and y from the latitude alone."""
    if (system := parse(text)) is None or not (system.is_geographic or system.is_projected):
        return None
    if system.is_geographic:
        return radians_per_unit(text)
    with suppress(InputError):
        longitudes, latitudes = [10.0, 10.0, 20.0], [10.0, 40.0, 10.0]
        x, y = transformer(text, None).transform(longitudes, latitudes, direction="INVERSE")
        if np.isfinite([x, y]).all() and abs(x[0] - x[1]) + abs(y[0] - y[2]) < 1e-6:
            return float(10 * radians_per_unit(text) / (x[2] - x[0]))
    return None


def distortion(text: str, x: Any, y: Any) -> tuple[float, float]:
    """The most by which a projection's areas, and its lengths, are off at some points."""
    pyproj, system = _pyproj(), parse(text)
    if system is not None and system.is_projected:
        with suppress(InputError, pyproj.exceptions.ProjError):
            angles = np.degrees(transformer(text, None).transform(x, y)) * radians_per_unit(text)
            factors = pyproj.Proj(system).get_factors(*angles)
            scales = np.array(
                [factors.areal_scale, factors.tissot_semimajor, factors.tissot_semiminor]
            )
            off = np.where(np.isfinite(scales), abs(scales - 1), 0).max(axis=1)
            return float(off[0]), float(off[1:].max())
    return 0, 0
