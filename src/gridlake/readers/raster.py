"""Any raster that GDAL opens, a band of rows at a time."""

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo.georeference import Extent, Georeference
from gridlake.readers import formats, netcdf, stacks
from gridlake.readers.builder import GridBuilder
from gridlake.readers.netcdf import Placement
from gridlake.readers.reading import Reading, check_size

_BAND_CELLS = 1 << 23

ReadWindow = Callable[[range, range], tuple[Array, list[Array]]]
"""Gives some rows and columns as the file has them, and masks that are 0 where there is no data."""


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


def _placement(raster: Any, band: stacks.Band, reading: Reading) -> Placement:
    place = Georeference(None, raster.crs.to_wkt() if raster.crs else None)
    if not raster.transform.is_identity:
        place = Georeference.of_affine(raster.transform, place.crs)
    elif raster.gcps[0] or raster.rpcs or raster.tags(ns="GEOLOCATION"):
        reading.lose_place("its control points are not kept; warp it to keep a georeference")
    if band.variable:
        return band.variable.placement(place, reading)
    return Placement(place, is_upside_down=raster.driver == "netCDF")


def _alpha_masks(raster: Any, band: int, notes: list[str]) -> list[int]:
    """The other bands that are tagged alpha, and are masks."""
    masks = []
    for index, colour in enumerate(raster.colorinterp, 1):
        if colour.name != "alpha" or index == band:
            continue
        if not stacks.is_a_mask(raster, index):
            notes.append(f"band {index} is tagged alpha but is no mask, so it hides no cell")
            continue
        masks.append(index)
        if raster.count > 2:  # it may yet be a date whose values are only 0 and 255
            notes.append(f"band {index} is tagged alpha, so the cells where it is 0 are no-data")
    return masks


def _band_reader(raster: Any, band: int, background: Any, builder: GridBuilder) -> ReadWindow:
    """`background` is a mosaic's copy that shows its gaps, if it can have any."""
    _describe(raster, band, builder)
    # GDAL's own mask takes any alpha band of bytes, and none if there is a no-data value.
    alphas = _alpha_masks(raster, band, builder.reading.notes)
    flags = {flag.name for flag in raster.mask_flag_enums[band - 1]}
    is_masked = flags.isdisjoint({"all_valid", "alpha"})

    def read_window(rows: range, cols: range) -> tuple[Array, list[Array]]:
        window = (rows.start, rows.stop), (cols.start, cols.stop)
        cells = raster.read(band, window=window)
        masks = [raster.read(alpha, window=window) for alpha in alphas]
        if is_masked:
            masks.append(raster.read_masks(band, window=window))
        if background and not cells.all():
            shown = background.read(band, window=window)
            if (shown != cells).any():  # most windows have no gap, and a mask takes time
                masks.append((cells != 0) | (shown == 0))
        return cells, masks

    return read_window


def _fill(
    read_window: ReadWindow,
    shape: tuple[int, int],
    block_rows: int,
    placed: Placement,
    builder: GridBuilder,
) -> None:
    """Give the builder the cells, with north up. `shape` is theirs in the file."""
    builder.georeference = placed.georeference
    builder.settle_place()
    height, width = shape[::-1] if placed.is_transposed else shape

    def upright(cells: Array) -> Array:
        cells = cells.T if placed.is_transposed else cells
        return cells[::-1] if placed.is_upside_down else cells

    def codes(rows: range, cols: range) -> Array:
        stored = range(height - rows.stop, height - rows.start) if placed.is_upside_down else rows
        cells, masks = read_window(*(cols, stored) if placed.is_transposed else (stored, cols))
        cells = upright(cells)
        if not masks:
            return builder.symbols.encode_array(cells, rows.start, cols.start)
        is_valid = upright(np.logical_and.reduce(masks))
        if not is_valid.any():
            return np.zeros(cells.shape, np.uint8)
        # What lies under the mask is no value of the grid, so a valid cell stands in for it.
        cells = np.where(is_valid, cells, cells.flat[is_valid.argmax()])
        return np.asarray(builder.symbols.encode_array(cells, rows.start, cols.start) * is_valid)

    if builder.cutter:
        builder.cutter(Extent(height, width, builder.georeference), codes, builder.spool)
        return
    check_size(height, width, builder.reading.limits)
    step = max(1, _BAND_CELLS // width)
    step = step // block_rows * block_rows or step  # so that no tile is unpacked twice
    for top in range(0, height, step):
        builder.spool.append(codes(range(top, min(top + step, height)), range(width)))


def read(path: Path, what: str, wanted: int | str | None, builder: GridBuilder) -> None:
    formats.gdal_files(path, what)  # refuses a VRT that points beyond this machine
    reading = builder.reading
    is_netcdf = formats.raster_format(path, reading.head()) == formats.NETCDF
    with (
        formats.gdal_opener(what, **netcdf.IN_FILE_ORDER if is_netcdf else {}) as open_raster,
        ExitStack() as stack,
    ):
        band = stacks.chosen(open_raster, path, wanted)
        raster, variable = stack.enter_context(open_raster(band.layer)), band.variable
        reading.form |= {"format": "geotiff", "band": band.number}
        if wanted is not None and (raster.count > 1 or band.layer != str(path)):
            reading.notes.append(f"band {band} was read")
        placed = _placement(raster, band, reading)
        if variable and not variable.is_as_gdal_has_it:
            _describe(raster, 1, builder)
            read_window = partial(variable.read_window, band.index, raster.dtypes[0])
            _fill(read_window, variable.map_shape, 1, placed, builder)
            return
        background = None
        if raster.driver == "VRT":
            from gridlake.readers import mosaics  # other rasters are read sooner without it

            scratch = builder.spool.path.parent
            background = stack.enter_context(mosaics.with_background(open_raster, path, scratch))
        block_rows = raster.block_shapes[band.index - 1][0]
        read_band = _band_reader(raster, band.index, background, builder)
        _fill(read_band, raster.shape, block_rows, placed, builder)
