"""GeoTIFF rasters, through rasterio."""

import warnings
from pathlib import Path
from typing import Any

from gridlake.errors import InputError, optional
from gridlake.readers.builder import Georeference, GridBuilder
from gridlake.readers.spool import check_size

_BAND_CELLS = 1 << 23


def _georeference(raster: Any) -> Georeference:
    at = raster.transform
    return Georeference(
        transform=None if at.is_identity else (at.c, at.f, at.a, at.d, at.b, at.e),
        crs=raster.crs.to_wkt() if raster.crs else None,
    )


def _read(raster: Any, band: int | None, builder: GridBuilder) -> None:
    if (band is None and raster.count > 1) or (band or 1) > raster.count:
        raise InputError(f"the raster has {raster.count} band(s); choose one with --band")
    band = builder.form["band"] = band or 1
    if raster.dtypes[band - 1].startswith("complex"):
        raise InputError("the band holds complex numbers")
    height, width = raster.shape
    check_size(height, width, builder.limits)
    builder.georeference = _georeference(raster)
    masked = [flag.name for flag in raster.mask_flag_enums[band - 1]] != ["all_valid"]

    step, block = max(1, _BAND_CELLS // width), raster.block_shapes[band - 1][0]
    step = step // block * block or step  # so that no tile is unpacked twice
    for top in range(0, height, step):
        window = ((top, min(top + step, height)), (0, width))
        codes = builder.symbols.encode_array(raster.read(band, window=window), top)
        if masked:
            codes = codes * (raster.read_masks(band, window=window) != 0)
        builder.spool.append(codes)


def read(path: Path, band: int | None, builder: GridBuilder) -> None:
    rasterio = optional("rasterio", "geo", "Reading GeoTIFF")
    errors = (rasterio.errors.RasterioError, rasterio.errors.CRSError, rasterio._err.CPLE_BaseError)
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    try:
        # Naming the driver keeps out the formats that refer to other files and hosts.
        with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(path, driver="GTiff") as raster:
            _read(raster, band, builder)
    except (*errors, UnicodeError) as error:
        raise InputError(f"cannot read it as a GeoTIFF: {error.__cause__ or error}") from error
