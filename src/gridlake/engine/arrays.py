"""Arrays, frames and a model's grids. Each is saved as a file, and is then an input like others."""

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

_DATA = Path(ARRAY_PLACE).with_suffix(".data").name
_NAME = "name.txt"


class ArrayLike(Protocol):
    def __array__(self) -> NDArray[Any]: ...


class OpenRaster(Protocol):
    """A dataset of rasterio."""

    def dataset_mask(self) -> NDArray[Any]: ...


InMemory = ArrayLike | pl.LazyFrame | OpenRaster


def is_in_memory(given: object) -> bool:
    return hasattr(given, "__array__") or isinstance(given, pl.LazyFrame) or _is_a_raster(given)


def _is_a_raster(given: object) -> bool:
    return hasattr(given, "dataset_mask")


def file_of(given: Any) -> str | None:
    """The file of an open raster, if reading that gives the same cells."""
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


def _unmasked(given: Any) -> NDArray[Any]:
    """The cells, with those that are masked or None as the readers' own no-data: NaN or ''."""
    array = np.ma.asanyarray(given)
    cells, mask = np.asarray(array.data), np.ma.getmaskarray(array)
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
    try:
        crs = None if crs is None else systems.as_wkt(crs)
    except InputError as error:
        raise UsageError(f"crs must be a CRS such as 'EPSG:32617': {error}") from error
    if transform is None:
        return Georeference(None, crs)
    wanted = "rasterio's Affine, or the six numbers (width, 0, left, 0, -height, top)"
    try:
        placed = Georeference.of_affine(tuple(transform), crs)
    except (TypeError, ValueError) as error:
        raise UsageError(f"transform must be {wanted}") from error
    *_, a, d, b, e = numbers = placed.transform or ()
    # Bare numbers in GDAL's order would pass for a rotated grid.
    may_be_gdal = (b or d) and not hasattr(transform, "to_gdal")
    if may_be_gdal or a * e == b * d or not all(map(math.isfinite, numbers)):
        raise UsageError(f"transform must be {wanted}; for GDAL's order, use Affine.from_gdal")
    return placed


def _copy_raster(raster: Any, path: Path) -> None:
    if raster.closed:
        raise UsageError("the raster is closed; give it while it is open, or give its path")
    copying = optional("rasterio.shutil", "geo", "Reading an open raster")
    copying.copy(raster, path, driver="GTiff", bigtiff="if_safer")


def save_zones(zones: Any, folder: Path) -> Path:
    """A GeoDataFrame as GeoParquet, or a frame of sites as Parquet."""
    path = folder / "zones.parquet"
    if isinstance(zones, pl.DataFrame):
        zones.write_parquet(path)
    else:
        frame = zones if hasattr(zones, "columns") else zones.to_frame("geometry")
        frame.reset_index(drop=frame.index.name is None).to_parquet(path, index=False)
    return path


def save(grid: Any, name: str | None, transform: Any, crs: Any, folder: Path) -> Path:
    """Without a name, a grid is named after its content, so that it supersedes no other."""
    from gridlake.readers import netcdf  # a run of files starts sooner without it

    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise UsageError(f"name must be a name, not {name!r}")
    placed, path = _georeference(transform, crs), folder / _DATA
    if netcdf.is_data_array(grid):
        grid, placed = netcdf.cells_and_place(grid, placed)
    if _is_a_raster(grid):
        _copy_raster(grid, path)
    elif isinstance(grid, pl.LazyFrame) or hasattr(grid, "columns"):
        _as_polars(grid).write_parquet(path)
    else:
        with path.open("wb") as file:
            np.save(file, np.ascontiguousarray(_unmasked(grid)), allow_pickle=False)
    place = json.dumps([placed.transform, placed.crs])
    if placed != Georeference():
        (folder / ARRAY_PLACE).write_text(place)
    (folder / _NAME).write_text(name or f"array-{digest(checksum(path), place)}", "utf-8")
    return path


def save_codes(
    bands: Iterable[NDArray[Any]],
    shape: tuple[int, int],
    values: list[str],
    placed: Georeference,
    folder: Path,
) -> Path:
    """Save a grid whose cells, in reading order, are places in a list of `values`."""
    kind = np.min_scalar_type(len(values))
    with (folder / _DATA).open("wb") as file:
        header = {"descr": kind.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(band.astype(kind).tobytes() for band in bands)
    (folder / ARRAY_PLACE).write_text(json.dumps([placed.transform, placed.crs, values]))
    return folder / _DATA


def name_of(path: Path) -> str | None:
    """The name of the array that was saved at a path. None for any other file."""
    return (path.parent / _NAME).read_text("utf-8") if path.name == _DATA else None
