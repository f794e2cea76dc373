"""Any raster that GDAL opens, a band of rows at a time."""

import re
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo.georeference import Extent, Georeference
from gridlake.readers import formats, netcdf
from gridlake.readers.builder import GridBuilder
from gridlake.readers.netcdf import Placement
from gridlake.readers.reading import Reading, check_size

_BAND_CELLS = 1 << 23


def _refuse_several_bands(raster: Any) -> None:
    kinds = [kind.name for kind in raster.colorinterp]
    if len(kinds) - kinds.count("alpha") > 1:
        cause = f"the raster has {len(kinds)} band(s); choose one with --band"
        if "green" in kinds:
            cause += ". It is a colour picture, whose bands are shares of red, green and blue and"
            cause += " not classes; to label its colours, save it with a palette"
        raise InputError(cause)


def _bands(open_raster: Any, path: Path, band: int | None) -> Generator[tuple[Any, int, bool]]:
    """Each band of each page or layer: an open raster, its number there, and if it is a map.

    With no `band` to choose by, there must be only one that is.
    """
    with open_raster(path) as whole:
        about, is_netcdf = whole.tags(ns="SUBDATASETS"), whole.driver == "netCDF"
    layers = [name for key, name in about.items() if "NAME" in key] or [str(path)]
    auxiliary = netcdf.is_auxiliary(path, layers) if is_netcdf and about else [False] * len(layers)
    if band is None and auxiliary.count(False) > 1:
        names = [name for key, name in about.items() if "DESC" in key]
        cause = f"the file has {len(layers)} pages or layers ({'; '.join(names[:5])})"
        raise InputError(f"{cause}; choose one with --band")
    for name, is_auxiliary in zip(layers, auxiliary, strict=True):
        with open_raster(name) as raster:
            if band is None and not is_auxiliary:
                _refuse_several_bands(raster)
            yield from ((raster, number, not is_auxiliary) for number in raster.indexes)


def _describe(raster: Any, band: int, builder: GridBuilder) -> None:
    """Take all but the cells and their place."""
    reading, kind, nodata = builder.reading, raster.dtypes[band - 1], raster.nodatavals[band - 1]
    if kind.startswith("complex"):
        raise InputError("the band holds complex numbers")
    if raster.driver != "GTiff":
        reading.form |= {"format": "raster", "driver": raster.driver}
    if raster.driver == "JPEG" or (raster.compression and raster.compression.name == "jpeg"):
        builder.is_lossy = True
        reading.notes.append("JPEG is lossy, so the values may not be the classes that were saved")
    builder.scale_and_offset = raster.scales[band - 1], raster.offsets[band - 1]
    if raster.colorinterp[band - 1].name == "palette":
        with suppress(ValueError):  # a band can be marked so, and have no table
            colours = raster.colormap(band).items()
            builder.palette = {str(value): f"#{bytes(rgba[:3]).hex()}" for value, rgba in colours}
            builder.transparent = {str(value) for value, rgba in colours if rgba[3] == 0}
    builder.take_type(np.dtype(kind))
    if nodata is not None:
        builder.nodata.append(repr(nodata))
    # NetCDF may have these beside its _FillValue, and GDAL then takes only that.
    builder.nodata += re.findall(r"[^{},\s]+", raster.tags(band).get("missing_value", ""))


def _placement(path: Path, raster: Any, reading: Reading) -> Placement:
    place = Georeference(None, raster.crs.to_wkt() if raster.crs else None)
    if not raster.transform.is_identity:
        place = Georeference.of_affine(raster.transform, place.crs)
    elif raster.gcps[0] or raster.rpcs or raster.tags(ns="GEOLOCATION"):
        reading.lose_place("its control points are not kept; warp it to keep a georeference")
    if raster.driver == "netCDF":
        return netcdf.placement(path, raster, place, reading)
    return Placement(place)


def _read(path: Path, raster: Any, band: int, builder: GridBuilder) -> None:
    _describe(raster, band, builder)
    placed = _placement(path, raster, builder.reading)
    builder.georeference = placed.georeference
    builder.settle_place()
    height, width = raster.shape[::-1] if placed.is_transposed else raster.shape
    # GDAL's own mask takes an alpha band only if that is of bytes, and there is no no-data value.
    kinds = dict(enumerate(raster.colorinterp, 1))
    alphas = [number for number, kind in kinds.items() if kind.name == "alpha" and number != band]
    is_masked = [flag.name for flag in raster.mask_flag_enums[band - 1]] != ["all_valid"]

    def upright(read: Callable[..., Array], number: int, rows: range, cols: range) -> Array:
        if placed.is_upside_down:
            rows = range(height - rows.stop, height - rows.start)
        window = (rows.start, rows.stop), (cols.start, cols.stop)
        cells = (
            read(number, window=window[::-1]).T
            if placed.is_transposed
            else read(number, window=window)
        )
        return cells[::-1] if placed.is_upside_down else cells

    def codes(rows: range, cols: range) -> Array:
        cells = upright(raster.read, band, rows, cols)
        masks = [upright(raster.read, alpha, rows, cols) for alpha in alphas]
        if is_masked:
            masks.append(upright(raster.read_masks, band, rows, cols))
        if not masks:
            return builder.symbols.encode_array(cells, rows.start, cols.start)
        if not (is_valid := np.logical_and.reduce(masks)).any():
            return np.zeros(cells.shape, np.uint8)
        # What lies under the mask is no value of the grid, so a valid cell stands in for it.
        cells = np.where(is_valid, cells, cells.flat[is_valid.argmax()])
        return np.asarray(builder.symbols.encode_array(cells, rows.start, cols.start) * is_valid)

    if builder.cutter:
        builder.cutter(Extent(height, width, builder.georeference), codes, builder.spool)
        return
    check_size(height, width, builder.reading.limits)
    step, block = max(1, _BAND_CELLS // width), raster.block_shapes[band - 1][0]
    step = step // block * block or step  # so that no tile is unpacked twice
    for top in range(0, height, step):
        builder.spool.append(codes(range(top, min(top + step, height)), range(width)))


def read(path: Path, what: str, band: int | None, builder: GridBuilder) -> None:
    formats.gdal_files(path, what)  # refuses a VRT that points beyond this machine
    builder.reading.form |= {"format": "geotiff", "band": band or 1}
    is_netcdf = formats.raster_format(path, builder.reading.head()) == formats.NETCDF
    with (
        formats.gdal_opener(what, **netcdf.IN_FILE_ORDER if is_netcdf else {}) as open_raster,
        closing(_bands(open_raster, path, band)) as bands,
    ):
        count = 0
        for count, (raster, number, is_a_map) in enumerate(bands, 1):
            if count == band and not is_a_map:
                raise InputError(f"--band {band} is a layer of bounds or coordinates, and no map")
            if count == band or (band is None and is_a_map):
                _read(path, raster, number, builder)
                return
    raise InputError(f"the raster has {count} band(s); choose one with --band")
