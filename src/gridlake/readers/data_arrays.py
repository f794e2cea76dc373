"""xarray's DataArray, which follows NetCDF's conventions. xarray itself is never imported."""

from typing import Any

import numpy as np

from gridlake.base.errors import UsageError
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference
from gridlake.readers import netcdf
from gridlake.readers.builder import scaled
from gridlake.readers.netcdf import Axis

_NODATA = ("_FillValue", "missing_value", "nodata", "nodatavals")


def is_one(given: object) -> bool:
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


def _axis(array: Any, name: str) -> Axis:
    return Axis.of(str(name), array[name].attrs, array[name] if name in array.coords else None)


def cells_and_place(given: Any, overruling: Georeference) -> tuple[Any, Georeference]:
    """Its coordinates give its place, with north up. A grid mapping's transform may be outdated."""
    array = _flat(given)
    cells, crs = _values(array), overruling.crs or _crs(array)
    if overruling.transform:
        return cells, Georeference(overruling.transform, crs)
    y, x = (_axis(array, name) for name in array.dims)
    placed = netcdf.by_axes(y, x, Georeference(None, crs))
    if placed.georeference.transform is None and (
        crs or any(each.ndim for each in array.coords.values())
    ):
        raise UsageError(
            "the array's coordinates make no even grid, so the size of its cells is unknown; "
            "give transform=, or only its .values"
        )
    cells = cells.T if placed.is_transposed else cells
    return cells[::-1] if placed.is_upside_down else cells, placed.georeference
