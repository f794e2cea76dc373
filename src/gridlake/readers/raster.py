"""Any raster that GDAL opens, a band of rows at a time."""

from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.errors import InputError
from gridlake.georeference import Georeference
from gridlake.readers import gdal
from gridlake.readers.builder import GridBuilder
from gridlake.readers.spool import check_size

_BAND_CELLS = 1 << 23


def _refuse_several(raster: Any, layers: list[str], band: int | None) -> None:
    kinds = [kind.name for kind in raster.colorinterp]
    if band is None and len(layers) > 1:
        names = [name for key, name in raster.tags(ns="SUBDATASETS").items() if "DESC" in key]
        cause = f"the file has {len(layers)} pages or layers ({'; '.join(names[:5])})"
        raise InputError(f"{cause}; choose one with --band")
    if band is None and len(kinds) - kinds.count("alpha") > 1:
        cause = f"the raster has {len(kinds)} band(s); choose one with --band"
        if "green" in kinds:
            cause += ". It is a colour picture, whose bands are shares of red, green and blue and"
            cause += " not classes; to label its colours, save it with a palette"
        raise InputError(cause)


def _bands(open_raster: Any, path: Path, band: int | None) -> Generator[tuple[Any, int]]:
    """Each band of each page or layer in turn, as an open raster and the band's number in it."""
    with open_raster(path) as whole:
        layers = [name for key, name in whole.tags(ns="SUBDATASETS").items() if "NAME" in key]
        _refuse_several(whole, layers, band)
    for name in layers or [path]:
        with open_raster(name) as raster:
            _refuse_several(raster, [], band)
            yield from ((raster, number) for number in raster.indexes)


def _read(raster: Any, band: int, builder: GridBuilder) -> None:
    reading, kind, nodata = builder.reading, raster.dtypes[band - 1], raster.nodatavals[band - 1]
    if kind.startswith("complex"):
        raise InputError("the band holds complex numbers")
    height, width = raster.shape
    check_size(height, width, reading.limits)
    crs = raster.crs.to_wkt() if raster.crs else None
    if not raster.transform.is_identity:
        builder.georeference = Georeference.of_affine(raster.transform, crs)
    else:
        builder.georeference = Georeference(None, crs)
        if raster.gcps[0] or raster.rpcs or raster.tags(ns="GEOLOCATION"):
            reading.notes.append("its control points are not kept; warp it to keep a georeference")
    if raster.driver != "GTiff":
        reading.form |= {"format": "raster", "driver": raster.driver}
    if raster.driver == "JPEG" or (raster.compression and raster.compression.name == "jpeg"):
        reading.notes.append("JPEG is lossy, so the values may not be the classes that were saved")
    if raster.colorinterp[band - 1].name == "palette":
        with suppress(ValueError):  # a band can be marked so, and have no table
            colours = raster.colormap(band).items()
            builder.palette = {str(value): f"#{bytes(rgba[:3]).hex()}" for value, rgba in colours}
    builder.is_float32 = kind == "float32"
    is_masked = [flag.name for flag in raster.mask_flag_enums[band - 1]] != ["all_valid"]
    if nodata is not None:
        builder.nodata.append(repr(nodata))

    step, block = max(1, _BAND_CELLS // width), raster.block_shapes[band - 1][0]
    step = step // block * block or step  # so that no tile is unpacked twice
    for top in range(0, height, step):
        window = ((top, min(top + step, height)), (0, width))
        cells = raster.read(band, window=window)
        if not is_masked:
            builder.spool.append(builder.symbols.encode_array(cells, top))
        elif (is_valid := raster.read_masks(band, window=window) != 0).any():
            # What lies under the mask is no value of the grid, so a valid cell stands in for it.
            cells = np.where(is_valid, cells, cells.flat[is_valid.argmax()])
            builder.spool.append(builder.symbols.encode_array(cells, top) * is_valid)
        else:
            builder.spool.append(np.zeros(cells.shape, np.uint8))


def read(path: Path, what: str, band: int | None, builder: GridBuilder) -> None:
    gdal.files(path, what)  # refuses a VRT that points beyond this machine
    builder.reading.form |= {"format": "geotiff", "band": band or 1}
    with gdal.opener(what) as open_raster, closing(_bands(open_raster, path, band)) as bands:
        count = 0
        for count, (raster, number) in enumerate(bands, 1):
            if count == (band or 1):
                _read(raster, number, builder)
                return
    raise InputError(f"the raster has {count} band(s); choose one with --band")
