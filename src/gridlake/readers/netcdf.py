"""NetCDF's conventions for where a variable lies, in a file and in xarray's DataArray.

GDAL reads a file's cells, in their own order. xarray itself is never imported.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.errors import InputError, UsageError, optional
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference, in_degrees
from gridlake.readers.builder import scaled
from gridlake.readers.reading import Reading
from gridlake.readers.tables import LATITUDES, LONGITUDES

IN_FILE_ORDER = {"GDAL_NETCDF_BOTTOMUP": "NO"}

_METRES = {
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
}
_lock = threading.Lock()  # the library is not safe for threads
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

    @property
    def is_y(self) -> bool:
        names = (self.name, self.about.get("axis"), self.about.get("standard_name"))
        return self.is_latitude or bool({"y", "northing", "projection_y_coordinate"} & {*names})

    def step(self) -> float | None:
        """None unless the coordinates are evenly spaced, to within their rounding."""
        if self.values is None or len(self.values) < 2:
            return None
        step = (self.values[-1] - self.values[0]) / (len(self.values) - 1)
        off = self.values - np.linspace(self.values[0], self.values[-1], len(self.values))
        return float(step) if abs(off).max() < abs(step) / 10 else None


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


def is_auxiliary(path: Path, layers: list[str]) -> list[bool]:
    """For each of GDAL's layers, whether it only holds another's bounds or coordinates."""
    with _opened(path) as file:
        named = {
            name
            for variable in _variables(file)
            for key in ("bounds", "climatology", "coordinates")
            for name in str(getattr(variable, key, "")).split()
        }
    names = (layer.replace("/", ":").rpartition(":")[2] for layer in layers)
    return [name in named or name.endswith(("_bnds", "_bounds")) for name in names]


def _axis(dimension: Any) -> Axis:
    variable = dimension.group().variables.get(dimension.name)
    return Axis.of(dimension.name, {} if variable is None else variable.__dict__, variable)


def by_axes(y: Axis, x: Axis, otherwise: Georeference) -> Placement:
    """The place of an array with these axes, north up. `otherwise` has its coordinate system."""
    if is_transposed := x.is_y and not y.is_y:
        x, y = y, x
    is_upside_down = y.values is not None and bool(y.values[0] < y.values[-1])
    across, down = x.step(), y.step()
    if across is None or down is None:
        if all(each.values is not None and len(each.values) > 1 for each in (x, y)):
            return Placement(Georeference(None, otherwise.crs), is_transposed, is_upside_down, True)
        return Placement(otherwise, is_transposed, is_upside_down)

    transform = (x.values[0] - across / 2, y.values.max() + abs(down) / 2, across, 0, 0, -abs(down))
    scale = 1.0
    if metres := _METRES.get(x.about.get("units", "")):
        scale = metres / ((otherwise.crs and systems.unit_of(otherwise.crs)[1]) or 1)
    place = Georeference(tuple(float(each * scale) for each in transform), otherwise.crs)
    if x.is_longitude and y.is_latitude:
        place = in_degrees(place)
    return Placement(place, is_transposed, is_upside_down)


def placement(path: Path, raster: Any, by_gdal: Georeference, reading: Reading) -> Placement:
    """With no coordinates to say otherwise, the first row is the southern one."""
    name = raster.tags(1).get("NETCDF_VARNAME")
    with _opened(path) as file:
        alike = (each for each in _variables(file) if each.shape[-2:] == raster.shape)
        variable = next((each for each in alike if each.name == name), None)
        if variable is None:
            return Placement(by_gdal, is_upside_down=True)
        y, x = map(_axis, variable.get_dims()[-2:])
    placed = by_axes(y, x, by_gdal)
    if placed.is_uneven:
        reading.lose_place("its coordinates are not evenly spaced, so it has no georeference")
    if (x if placed.is_transposed else y).values is None:
        return replace(placed, is_upside_down=True)
    return placed


def is_data_array(given: object) -> bool:
    return hasattr(given, "coords") and hasattr(given, "dims")


def _flat(array: Any) -> Any:
    if hasattr(array, "data_vars"):
        names = ", ".join(map(str, array.data_vars))
        raise UsageError(f"give one variable of the Dataset, as in dataset[NAME]; it has {names}")
    for name in array.dims:
        if array.ndim > 2 and array.sizes[name] == 1:
            array = array.squeeze(name)
    if array.ndim != 2:
        sizes = ", ".join(f"{name} ({size})" for name, size in array.sizes.items())
        raise UsageError(f"a map has two dimensions, and this has {sizes}; choose with .sel()")
    return array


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
    fills = [each for key in _NODATA for each in np.ravel(about.get(key, [])) if each is not None]
    is_absent = np.isin(cells, np.array(fills, cells.dtype if cells.dtype.kind == "f" else None))
    scale, offset = float(about.get("scale_factor", 1)), float(about.get("add_offset", 0))
    if (scale, offset) != (1, 0):
        stored, at = np.unique(cells, return_inverse=True)
        cells = np.array([float(scaled(str(each), scale, offset)) for each in stored])[at]
    return np.ma.masked_array(cells, is_absent)


def _array_axis(array: Any, name: str) -> Axis:
    return Axis.of(str(name), array[name].attrs, array[name] if name in array.coords else None)


def cells_and_place(given: Any, overruling: Georeference) -> tuple[Any, Georeference]:
    """Its coordinates give its place, with north up. A grid mapping's transform may be outdated."""
    array = _flat(given)
    cells, crs = _values(array), overruling.crs or _crs(array)
    if overruling.transform:
        return cells, Georeference(overruling.transform, crs)
    y, x = (_array_axis(array, name) for name in array.dims)
    placed = by_axes(y, x, Georeference(None, crs))
    if placed.georeference.transform is None and (
        crs or any(each.ndim for each in array.coords.values())
    ):
        raise UsageError(
            "the array's coordinates make no even grid, so the size of its cells is unknown; "
            "give transform=, or only its .values"
        )
    cells = cells.T if placed.is_transposed else cells
    return cells[::-1] if placed.is_upside_down else cells, placed.georeference
