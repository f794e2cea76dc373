"""GeoTIFFs that lie over a run's input: of its labels or rounds, and of a query's result."""

import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.connection import Connection, Relation
from gridlake.base.dense import Array
from gridlake.base.errors import QueryError, UsageError, optional
from gridlake.base.threads import checkpoint
from gridlake.engine.steps import transform_module
from gridlake.engine.stored_runs import Raster, StoredRun, Window
from gridlake.geo import systems
from gridlake.lake.result_files import CUT_SHORT, replacing_output
from gridlake.lake.store import Lake
from gridlake.plots.grids import drawing_command, raster_grid
from gridlake.plots.result_cells import CELLS, result_cells, value_column
from gridlake.readers.sidecars import is_passed_over

_TILE = 256
_BAND_CELLS = 1 << 23
_TIFF = (".tif", ".tiff")
# What follows a raster's whole name, as in a.tif.ovr: statistics, overviews, masks and classes.
_AFTER_THE_NAME = (
    *(".aux.xml", ".aux", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".msk.aux.xml"),
    *(".vat.dbf", ".vat.cpg"),
)
# What follows only its stem, as in a.tfw. Another file with that stem may use these too.
_OF_ANY_TIFF = (".tfw", ".tifw", ".tiffw")
_OF_ANY_MAP = (".wld", ".prj", ".aux", ".rrd")


def _side_files(raster: Path) -> list[Path]:
    """The files that would be read with a raster of this name, and can belong to no other file."""
    namesakes = [
        path for path in raster.parent.iterdir() if path.name.startswith(f"{raster.stem}.")
    ]
    other_maps = [
        path for path in namesakes if path != raster and not is_passed_over(path.name, "*")
    ]
    after_the_stem: list[str] = []
    if not any(path.stem == raster.stem and path.suffix.lower() in _TIFF for path in other_maps):
        after_the_stem += _OF_ANY_TIFF
    if raster.exists() and not other_maps:
        after_the_stem += _OF_ANY_MAP
    return [
        path
        for path in namesakes
        if path.name.removeprefix(raster.name).lower() in _AFTER_THE_NAME
        or path.name.removeprefix(raster.stem).lower() in after_the_stem
    ]


@contextmanager
def _replacing_raster(target: Path) -> Iterator[Path]:
    """Give a path to write to. It replaces the raster, whose side files are deleted."""
    with replacing_output(target) as draft:
        # GDAL puts a system that GeoTIFF cannot hold in this file.
        new_side_file = Path(f"{draft}.aux.xml")
        try:
            yield draft
            for stale in _side_files(target):
                stale.unlink()
            if new_side_file.exists():
                new_side_file.replace(f"{target}.aux.xml")
        finally:
            new_side_file.unlink(missing_ok=True)


def _write(grid: dict[str, Any], cells: Window, bands: list[Raster], target: Path) -> None:
    """If `cells` are only some of the grid's, each becomes a larger cell with the same centre."""
    rasterio = optional("rasterio", "geo", "Writing GeoTIFF")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    height, width, kind = len(cells.rows), len(cells.cols), bands[0].dtype
    profile = {"driver": "GTiff", "count": len(bands), "dtype": kind, "nodata": bands[0].nodata}
    profile |= {"height": height, "width": width, "bigtiff": "if_safer"}
    profile |= {"tiled": True, "compress": "deflate", "interleave": "band"}
    if grid["origin_x"] is not None:
        order = ("x_per_col", "x_per_row", "origin_x", "y_per_col", "y_per_row", "origin_y")
        size, corner = cells.cols.step, (1 - cells.cols.step) / 2
        coarser = rasterio.Affine(size, 0, corner, 0, size, corner)
        profile["transform"] = rasterio.Affine(*(grid[key] for key in order)) * coarser
    if grid["crs"]:
        profile["crs"] = systems.as_wkt(grid["crs"])
    step = max(1, _BAND_CELLS // width // _TILE) * _TILE
    windows = [((top, min(top + step, height)), (0, width)) for top in range(0, height, step)]
    pieces = list(product(range(1, len(bands) + 1), windows))
    # GDAL reports no error that it meets as it closes a file, so the file is read back.
    with rasterio.Env(GDAL_CACHEMAX=64 << 20), _replacing_raster(target) as draft:
        written = []
        try:
            with rasterio.open(draft, "w", **profile) as raster:
                raster.descriptions = [band.name for band in bands]
                for number, window in pieces:
                    checkpoint()
                    strip = cells._replace(rows=cells.rows[slice(*window[0])])
                    values = bands[number - 1].cells(strip).astype(kind)
                    raster.write(values, number, window=window)
                    written.append(zlib.crc32(values.data))
            with rasterio.open(draft) as raster:
                read_back = [
                    zlib.crc32(raster.read(number, window=window).data) for number, window in pieces
                ]
                is_whole = read_back == written and bool(raster.crs) == bool(grid["crs"])
        except rasterio.errors.RasterioError as error:
            raise OSError(CUT_SHORT) from error
        if not is_whole:
            raise OSError(CUT_SHORT)


def write_raster(run: StoredRun, target: Path) -> None:
    grid = raster_grid(run)
    loader = transform_module(run.pipeline, "loader")
    if loader is None:
        raise UsageError(
            f"a {run.manifest.pipeline} run has no raster of its own. Write one of its tables, "
            f"as in:\n{drawing_command(run, 'tif')}"
        )
    _write(grid, run.window, loader.LOADER.rasters(run), target)


def _integer_type(connection: Connection, name: str) -> tuple[str, float]:
    """The type of raster that holds a result's whole numbers, and its no-data value."""
    [(largest,)] = connection.execute(
        f"select coalesce(max(abs(value)), 0) from {CELLS}"
    ).fetchall()
    if largest >= 2**53:
        raise QueryError(f"the column {name} has numbers too large for GDAL; try {name}::double")
    return ("int32", -(2**31)) if largest < 2**31 else ("int64", -(2**53))


def write_result(connection: Connection, lake: Lake, rows: Relation, target: Path) -> None:
    """Write a result on its run's grid. A cell with no row, or with a null, is no-data."""
    column = value_column(rows, "a GeoTIFF", needs_run_id=True)
    name, is_whole = column.name, column.is_integer or column.type == "boolean"
    if not is_whole and not column.is_number:
        what = "text" if column.type in ("varchar", "enum") else f"of type {column.type}"
        raise QueryError(
            f"the column {name} is {what}, and a GeoTIFF holds numbers; try {name}::double"
        )
    cast = "bigint" if is_whole else "double"
    with result_cells(connection, rows, column, cast, sort=True) as cells:
        grid = raster_grid(StoredRun(lake, cells.run(lake)))
        cells.refuse_misplaced((grid["height"], grid["width"]))
        kind, nodata = _integer_type(connection, name) if is_whole else ("float64", math.nan)

        def layer(window: Window) -> Array:
            top, laid_out = window.rows.start, np.full(tuple(map(len, window)), nodata, kind)
            band = connection.sql(
                f'select "row"::integer, col::integer, value from {CELLS} '
                f'where "row" between {top} and {window.rows[-1]} and value is not null'
            )
            down, across, values = (series.to_numpy() for series in band.pl())
            laid_out[down - top, across] = values
            return laid_out

        every_cell = Window(range(grid["height"]), range(grid["width"]))
        _write(grid, every_cell, [Raster(name, kind, nodata, layer)], target)
