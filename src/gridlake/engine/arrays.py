"""Saving inputs that are in memory: arrays, frames, open rasters and the grids of a model.

Each is saved as a file in a folder of its own, and is then an input like any other.
"""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.disk import checksum
from gridlake.base.errors import InputError, UsageError, optional
from gridlake.geo import systems
from gridlake.geo.georeference import Georeference
from gridlake.lake.records import digest
from gridlake.readers.sidecars import ARRAY_PLACE

_DATA_FILE = Path(ARRAY_PLACE).with_suffix(".data").name
_NAME_FILE = "name.txt"


class ArrayLike(Protocol):
    """Anything that NumPy can turn into an array."""

    def __array__(self) -> NDArray[Any]: ...


class OpenRaster(Protocol):
    """A dataset of rasterio."""

    def dataset_mask(self) -> NDArray[Any]:
        """Return which cells have data. An open raster is recognised by this method."""


InMemory = ArrayLike | pl.LazyFrame | OpenRaster


def is_in_memory(given: object) -> bool:
    """Return whether an input is an array, a frame or an open raster, and not a path."""
    return hasattr(given, "__array__") or isinstance(given, pl.LazyFrame) or _is_a_raster(given)


def _is_a_raster(given: object) -> bool:
    return hasattr(given, "dataset_mask")


def file_of(given: Any) -> str | None:
    """Return the path of an open raster if reading that gives the same cells, or else None."""
    is_plain = type(given).__name__ == "DatasetReader" and not given.options
    return given.name if is_plain and os.path.isfile(given.name) else None


def _as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect().rechunk()
    columns = {}
    for name, column in frame.items():  # polars' own conversion from pandas needs pyarrow
        values = column.to_numpy()
        is_plain = isinstance(column.dtype, np.dtype) and values.dtype.kind in "biuf"
        if not is_plain:
            values = column.astype(object).where(column.notna(), "").to_numpy().astype(str)
        columns[str(name)] = values
    return pl.DataFrame(columns)


def _with_mask_as_nodata(given: Any) -> NDArray[Any]:
    """Return the cells, with the readers' no-data, NaN or '', for those that are masked or None."""
    array = np.ma.asanyarray(given)
    cells = np.asarray(array.data)
    mask = np.ma.getmaskarray(array)
    if cells.dtype == object:
        mask = mask | np.equal(cells, np.array(None))
        cells = cells.astype(str)
    if not mask.any():
        return cells
    too_large_for_floats = cells.dtype.kind in "iu" and abs(cells.astype(float)).max() >= 2**53
    if cells.dtype.kind in "SU" or too_large_for_floats:
        return np.where(mask, "", cells.astype(str))
    return np.where(mask, np.nan, cells)


def _georeference(transform: Any, crs: Any) -> Georeference:
    """Make a georeference of a user's `transform` and `crs`, or raise UsageError."""
    try:
        crs = None if crs is None else systems.as_wkt(crs)
    except InputError as error:
        raise UsageError(f"crs must be a CRS such as 'EPSG:32617': {error}") from error
    if transform is None:
        return Georeference(None, crs)
    wanted = "rasterio's Affine, or the six numbers (width, 0, left, 0, -height, top)"
    try:
        georeference = Georeference.of_affine(tuple(transform), crs)
    except (TypeError, ValueError) as error:
        raise UsageError(f"transform must be {wanted}") from error
    numbers = georeference.transform or ()
    *_, a, d, b, e = numbers  # as rasterio's Affine names them
    is_rotated = b != 0 or d != 0
    is_singular = a * e == b * d
    # Bare numbers in GDAL's order would pass for a rotated grid.
    may_be_gdal = is_rotated and not hasattr(transform, "to_gdal")
    if may_be_gdal or is_singular or not all(map(math.isfinite, numbers)):
        raise UsageError(f"transform must be {wanted}; for GDAL's order, use Affine.from_gdal")
    return georeference


def _copy_raster(raster: Any, path: Path) -> None:
    if raster.closed:
        raise UsageError("the raster is closed; give it while it is open, or give its path")
    copying = optional("rasterio.shutil", "geo", "Reading an open raster")
    copying.copy(raster, path, driver="GTiff", bigtiff="if_safer")


def save_zones(zones: Any, folder: Path) -> Path:
    """Save a GeoDataFrame as GeoParquet, or a frame of sites as Parquet, and return the path."""
    path = folder / "zones.parquet"
    if isinstance(zones, pl.DataFrame):
        zones.write_parquet(path)
    else:
        frame = zones if hasattr(zones, "columns") else zones.to_frame("geometry")
        frame.reset_index(drop=frame.index.name is None).to_parquet(path, index=False)
    return path


def save(grid: Any, name: str | None, transform: Any, crs: Any, folder: Path) -> Path:
    """Save an array, a frame or an open raster in `folder`, and return the path of its file.

    Without a name, a grid is named after its content, so that it supersedes no other.
    """
    from gridlake.readers import netcdf  # a run of files starts sooner without it

    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise UsageError(f"name must be a name, not {name!r}")
    georeference = _georeference(transform, crs)
    path = folder / _DATA_FILE
    if netcdf.is_data_array(grid):
        grid, georeference = netcdf.cells_and_place(grid, georeference)
    if _is_a_raster(grid):
        _copy_raster(grid, path)
    elif isinstance(grid, pl.LazyFrame) or hasattr(grid, "columns"):
        _as_polars(grid).write_parquet(path)
    else:
        with path.open("wb") as file:
            np.save(file, np.ascontiguousarray(_with_mask_as_nodata(grid)), allow_pickle=False)
    georeference_json = json.dumps([georeference.transform, georeference.crs])
    if georeference != Georeference():
        (folder / ARRAY_PLACE).write_text(georeference_json)
    if name is None:
        name = f"array-{digest(checksum(path), georeference_json)}"
    (folder / _NAME_FILE).write_text(name, "utf-8")
    return path


def save_codes(
    bands: Iterable[NDArray[Any]],
    shape: tuple[int, int],
    values: list[str],
    georeference: Georeference,
    folder: Path,
) -> Path:
    """Save a grid whose cells are indices into `values`, and return the path of its file.

    `bands` has the cells in reading order.
    """
    dtype = np.min_scalar_type(len(values))
    with (folder / _DATA_FILE).open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(band.astype(dtype).tobytes() for band in bands)
    sidecar = json.dumps([georeference.transform, georeference.crs, values])
    (folder / ARRAY_PLACE).write_text(sidecar)
    return folder / _DATA_FILE


def name_of(path: Path) -> str | None:
    """Return the name of the array that was saved at a path, or None for any other file."""
    return (path.parent / _NAME_FILE).read_text("utf-8") if path.name == _DATA_FILE else None
