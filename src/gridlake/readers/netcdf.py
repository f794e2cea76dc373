"""NetCDF's conventions for where a variable lies, in a file and in xarray's DataArray.

GDAL reads a file's cells, in their own order, if the map's axes are the last two. Any other
variable is read here. xarray itself is never imported.
"""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.errors import InputError, UsageError, optional
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference, in_degrees
from gridlake.readers.builder import plain_number, scaled
from gridlake.readers.reading import Reading
from gridlake.readers.tables import LATITUDES, LONGITUDES

IN_FILE_ORDER = {"GDAL_NETCDF_BOTTOMUP": "NO"}

_METRES = {
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
}
_lock = threading.Lock()  # the library is not safe for threads
_TIMES = ("time", "t", "date", "year", "month", "day")
_LEVELS = ("band", "bands", "layer", "level", "lev", "depth", "height", "z")
_NODATA = ("_FillValue", "missing_value", "nodata", "nodatavals")


@dataclass(frozen=True)
class Placement:
    """How a raster's cells are to be turned, and where they then lie."""

    georeference: Georeference
    is_transposed: bool = False
    is_upside_down: bool = False  # once it is transposed
    is_uneven: bool = False  # its coordinates make no grid, so it has no georeference


@dataclass(frozen=True)
class Axis:
    name: str
    about: dict[str, str]
    values: Any  # None for a dimension with no coordinates

    @classmethod
    def of(cls, name: str, attributes: Mapping[str, object], values: Any) -> "Axis":
        if values is not None and np.dtype(values.dtype).kind == "M":  # xarray's decoded dates
            return cls(name.lower(), {"axis": "t"}, None)
        if values is None or values.ndim != 1 or np.dtype(values.dtype).kind not in "iuf":
            return cls(name.lower(), {}, None)
        about = {key: str(value).lower() for key, value in attributes.items()}
        axis = cls(name.lower(), about, np.asarray(values[:], float))
        if axis.is_longitude:  # which may jump from 180 to -180
            return replace(axis, values=np.unwrap(axis.values, period=360))
        return axis

    @property
    def is_longitude(self) -> bool:
        return self._is(LONGITUDES, "e")

    @property
    def is_latitude(self) -> bool:
        return self._is(LATITUDES, "n")

    def _is(self, names: tuple[str, ...], towards: str) -> bool:
        units = self.about.get("units", "").replace("degrees", "degree").replace("_", "")
        is_named = self.name in names or self.about.get("standard_name") in names
        return is_named or units.startswith(f"degree{towards}")

    def _is_called(self, *names: str) -> bool:
        own_names = (self.name, self.about.get("axis"), self.about.get("standard_name"))
        return not set(names).isdisjoint(own_names)

    @property
    def is_x(self) -> bool:
        names = ("x", "easting", "projection_x_coordinate", "grid_longitude")
        return self.is_longitude or self._is_called(*names)

    @property
    def is_y(self) -> bool:
        names = ("y", "northing", "projection_y_coordinate", "grid_latitude")
        return self.is_latitude or self._is_called(*names)

    @property
    def is_time(self) -> bool:
        return self._is_called(*_TIMES) or " since " in self.about.get("units", "")

    @property
    def is_level(self) -> bool:
        return self._is_called(*_LEVELS)

    def step(self) -> float | None:
        """The distance between coordinates, or None unless it is even to within their rounding."""
        if self.values is None or len(self.values) < 2:
            return None
        step = (self.values[-1] - self.values[0]) / (len(self.values) - 1)
        off = self.values - np.linspace(self.values[0], self.values[-1], len(self.values))
        return float(step) if abs(off).max() < abs(step) / 10 else None


def _map_axes(axes: Sequence[Axis]) -> list[int]:
    """The places of the two axes that span the map: those named so, or else the last.

    There are fewer if the others are of time.
    """

    def likelihood(at: int) -> tuple[bool, bool, int]:
        return axes[at].is_x or axes[at].is_y, not axes[at].is_level, at

    in_space = [at for at, axis in enumerate(axes) if not axis.is_time]
    return sorted(sorted(in_space, key=likelihood)[-2:])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    library = optional("netCDF4", "geo", "Reading NetCDF")
    with _lock:
        try:
            file = library.Dataset(path)
        except OSError as error:
            raise InputError(f"cannot read it as NetCDF: {error.strerror}") from error
        with file:
            yield file


def _variables(group: Any) -> Iterator[Any]:
    yield from group.variables.values()
    for inner in group.groups.values():
        yield from _variables(inner)


def _is_auxiliary(file: Any, name: str) -> bool:
    """Whether a variable only holds another's bounds or coordinates."""
    return name.endswith(("_bnds", "_bounds")) or any(
        name in str(getattr(other, key, "")).split()
        for other in _variables(file)
        for key in ("bounds", "climatology", "coordinates")
    )


def _coordinates(dimension: Any) -> Any:
    """The variable of a dimension's coordinates, if it has one."""
    coordinates = dimension.group().variables.get(dimension.name)
    return coordinates if coordinates is not None and coordinates.ndim == 1 else None


def _axis(dimension: Any) -> Axis:
    coordinates = _coordinates(dimension)
    return Axis.of(dimension.name, {} if coordinates is None else coordinates.__dict__, coordinates)


def _step_labels(dimension: Any) -> list[str]:
    """What to call each step along an axis: its date, its coordinate, or its number from 1."""
    coordinates = _coordinates(dimension)
    if coordinates is None:
        return [f"{dimension.name}={step}" for step in range(1, len(dimension) + 1)]
    if " since " in str(getattr(coordinates, "units", "")):
        as_dates = optional("netCDF4", "geo", "Reading NetCDF").num2date
        with suppress(ValueError, OverflowError, AttributeError):  # such as months, or a gap
            dates = as_dates(
                coordinates[:], coordinates.units, getattr(coordinates, "calendar", "standard")
            )
            return [date.isoformat().removesuffix("T00:00:00") for date in dates]
    return [plain_number(str(value)) for value in coordinates[:]]


def by_axes(y: Axis, x: Axis, otherwise: Georeference) -> Placement:
    """The place of an array with these axes, north up. `otherwise` has its coordinate system."""
    if is_transposed := (x.is_y and not y.is_y) or (y.is_x and not x.is_x):
        x, y = y, x
    is_upside_down = y.values is not None and bool(y.values[0] < y.values[-1])
    across, down = x.step(), y.step()
    if across is None or down is None:
        if all(axis.values is not None and len(axis.values) > 1 for axis in (x, y)):
            return Placement(Georeference(None, otherwise.crs), is_transposed, is_upside_down, True)
        return Placement(otherwise, is_transposed, is_upside_down)

    transform = (x.values[0] - across / 2, y.values.max() + abs(down) / 2, across, 0, 0, -abs(down))
    scale = 1.0
    if metres := _METRES.get(x.about.get("units", "")):
        scale = metres / ((otherwise.crs and systems.unit_of(otherwise.crs)[1]) or 1)
    place = Georeference(tuple(float(number * scale) for number in transform), otherwise.crs)
    if x.is_longitude and y.is_latitude:
        place = in_degrees(place)
    return Placement(place, is_transposed, is_upside_down)


@dataclass(frozen=True)
class Variable:
    """A variable of a file, as a stack of maps: one for each step along its other axes."""

    file: Path
    name: str  # with its groups
    shape: tuple[int, ...]
    map_axes: dict[int, Axis]  # by their places among its dimensions
    labels: list[tuple[str, ...]]  # of each map
    why_no_map: str | None
    is_as_gdal_has_it: bool

    @property
    def map_shape(self) -> tuple[int, int]:
        first, second = self.map_axes
        return self.shape[first], self.shape[second]

    def placement(self, by_gdal: Georeference, reading: Reading) -> Placement:
        """Where the variable lies. Unless coordinates say otherwise, its first row is the south."""
        y, x = self.map_axes.values()
        if not self.is_as_gdal_has_it:
            by_gdal = Georeference(None, by_gdal.crs)
        placed = by_axes(y, x, by_gdal)
        if placed.is_uneven:
            reading.lose_place("its coordinates are not evenly spaced, so it has no georeference")
        if (x if placed.is_transposed else y).values is None:
            return replace(placed, is_upside_down=True)
        return placed

    def read_window(self, band: int, kind: str, rows: range, cols: range) -> tuple[Any, list[Any]]:
        """Part of a map as it is stored, and the mask of its valid range, if it has one."""
        sizes = [1 if at in self.map_axes else size for at, size in enumerate(self.shape)]
        where: list[Any] = list(np.unravel_index(band - 1, sizes))
        for at, span in zip(self.map_axes, (rows, cols), strict=True):
            where[at] = slice(span.start, span.stop)
        with _opened(self.file) as file:
            stored = file[self.name]
            stored.set_auto_maskandscale(False)
            try:
                cells = stored[tuple(where)].astype(kind)  # which follows `_Unsigned`
            except RuntimeError as error:
                raise InputError(f"cannot read it as NetCDF: {error}") from error
            valid = np.ravel(getattr(stored, "valid_range", [])).astype(kind)
        return cells, [(valid[0] <= cells) & (cells <= valid[1])] if len(valid) == 2 else []


def variable(path: Path, raster: Any, layer: str | None) -> Variable | None:
    """The variable that GDAL has open. `layer` is its name, if the file has several."""
    name, size = raster.tags(1).get("NETCDF_VARNAME"), raster.count * math.prod(raster.shape)
    with _opened(path) as file:
        alike = {
            f"{stored.group().path}/{name}".lstrip("/"): stored
            for stored in _variables(file)
            if stored.name == name and stored.ndim > 1 and stored.size == size
        }
        if not alike:
            return None
        full_name = layer.lstrip("/") if layer and layer.lstrip("/") in alike else next(iter(alike))
        dimensions, shape = alike[full_name].get_dims(), alike[full_name].shape
        axes = list(map(_axis, dimensions))
        places, why_no_map = _map_axes(axes), None
        if _is_auxiliary(file, name):
            why_no_map = f"{name} is a layer of bounds or coordinates"
        elif len(places) < 2:
            why_no_map = f"the axes of {name} are {' and '.join(axis.name for axis in axes)}"
        last_two = [len(axes) - 2, len(axes) - 1]
        if why_no_map:
            places = last_two  # its bands still count
        steps = [_step_labels(along) for at, along in enumerate(dimensions) if at not in places]
    return Variable(
        file=path,
        name=full_name,
        shape=shape,
        map_axes={at: axes[at] for at in places},
        labels=list(product([full_name], *steps)),
        why_no_map=why_no_map,
        is_as_gdal_has_it=places == last_two and shape[-2:] == raster.shape,
    )


def is_data_array(given: object) -> bool:
    return hasattr(given, "coords") and hasattr(given, "dims")


def _flat(array: Any) -> Any:
    if hasattr(array, "data_vars"):
        names = ", ".join(map(str, array.data_vars))
        raise UsageError(f"give one variable of the Dataset, as in dataset[NAME]; it has {names}")
    places = _map_axes([_array_axis(array, name) for name in array.dims])
    others = [name for at, name in enumerate(array.dims) if at not in places]
    if len(places) < 2 or any(array.sizes[name] > 1 for name in others):
        sizes = ", ".join(f"{name} ({size})" for name, size in array.sizes.items())
        advice = "choose with .sel()" if len(places) == 2 else "for a plain grid, give its .values"
        raise UsageError(f"a map has two dimensions in space, and this has {sizes}; {advice}")
    return array.squeeze(others)


def _crs(array: Any) -> str | None:
    name = array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping") or "spatial_ref"
    if name in array.coords and (mapped := systems.of_grid_mapping(array.coords[name].attrs)):
        return mapped
    return systems.as_wkt(array.attrs["crs"]) if array.attrs.get("crs") else None


def _values(array: Any) -> Any:
    """With the no-data, scale and offset that xarray has not applied itself."""
    cells, about = array.to_numpy(), array.attrs
    if cells.dtype.kind not in "iuf":
        return cells
    fills = [fill for key in _NODATA for fill in np.ravel(about.get(key, [])) if fill is not None]
    is_absent = np.isin(cells, np.array(fills, cells.dtype if cells.dtype.kind == "f" else None))
    scale, offset = float(about.get("scale_factor", 1)), float(about.get("add_offset", 0))
    if (scale, offset) != (1, 0):
        stored, at = np.unique(cells, return_inverse=True)
        cells = np.array([float(scaled(str(value), scale, offset)) for value in stored])[at]
    return np.ma.masked_array(cells, is_absent)


def _array_axis(array: Any, name: str) -> Axis:
    return Axis.of(str(name), array[name].attrs, array[name] if name in array.coords else None)


def cells_and_place(given: Any, overruling: Georeference) -> tuple[Any, Georeference]:
    """The cells of a DataArray, and their georeference.

    Its coordinates give its place, with north up. A grid mapping's transform may be outdated.
    """
    array = _flat(given)
    cells, crs = _values(array), overruling.crs or _crs(array)
    if overruling.transform:
        return cells, Georeference(overruling.transform, crs)
    y, x = (_array_axis(array, name) for name in array.dims)
    placed = by_axes(y, x, Georeference(None, crs))
    if placed.georeference.transform is None and (
        crs or any(coordinate.ndim for coordinate in array.coords.values())
    ):
        raise UsageError(
            "the array's coordinates make no even grid, so the size of its cells is unknown; "
            "give transform=, or only its .values"
        )
    cells = cells.T if placed.is_transposed else cells
    return cells[::-1] if placed.is_upside_down else cells, placed.georeference
