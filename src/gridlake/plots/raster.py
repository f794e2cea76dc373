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
from gridlake.base.text import identifier
from gridlake.base.threads import checkpoint
from gridlake.engine.published import Raster, StoredRun, Window
from gridlake.engine.run import own_module
from gridlake.geo import systems
from gridlake.lake.history import History
from gridlake.lake.result_files import CUT_SHORT, replacing_output
from gridlake.lake.store import Lake
from gridlake.readers.sidecars import is_passed_over

_TILE = 256
_BAND_CELLS = 1 << 23
_PLACE = ("run_id", "row", "col")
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
                raster.descriptions = [each.name for each in bands]
                for number, window in pieces:
                    checkpoint()
                    own = cells._replace(rows=cells.rows[slice(*window[0])])
                    values = bands[number - 1].cells(own).astype(kind)
                    raster.write(values, number, window=window)
                    written.append(zlib.crc32(values.data))
            with rasterio.open(draft) as raster:
                found = [
                    zlib.crc32(raster.read(number, window=window).data) for number, window in pieces
                ]
                is_whole = found == written and bool(raster.crs) == bool(grid["crs"])
        except rasterio.errors.RasterioError as error:
            raise OSError(CUT_SHORT) from error
        if not is_whole:
            raise OSError(CUT_SHORT)


def write_raster(run: StoredRun, target: Path) -> None:
    grid = run.grid()
    loader = own_module(run.pipeline, "loader")
    if loader is None:
        raise UsageError(
            f"a {run.manifest.pipeline} run has no raster of its own; try `gridlake sql -o`"
        )
    _write(grid, run.window, loader.LOADER.rasters(run), target)


def _value_column(rows: Relation) -> tuple[str, bool]:
    """Its name, and whether it holds whole numbers."""
    others = {
        name: kind.id
        for name, kind in zip(rows.columns, rows.types, strict=True)
        if name.lower() not in _PLACE
    }
    if len(others) > 1:  # as `select *` gives
        others = {name: kind for name, kind in others.items() if name not in ("job", "input")}
    if len(others) != 1 or not set(_PLACE) <= set(map(str.lower, rows.columns)):
        raise QueryError(
            f"a GeoTIFF needs run_id, row, col and one more column, not {', '.join(rows.columns)}"
        )
    [(name, kind)] = others.items()
    is_whole = kind.endswith(("int", "integer", "boolean"))
    if not is_whole and kind not in ("float", "double", "decimal"):
        what = "text" if kind in ("varchar", "enum") else f"of type {kind}"
        raise QueryError(
            f"the column {name} is {what}, and a GeoTIFF holds numbers; try {name}::double"
        )
    return name, is_whole


def _run_of_cells(connection: Connection, lake: Lake) -> StoredRun:
    ids = [
        run_id
        for (run_id,) in connection.execute(
            "select distinct run_id from cells_out order by 1"
        ).fetchall()
    ]
    if not ids or None in ids:
        raise QueryError("the result has no rows, or rows with no run_id, and so lies on no map")
    if len(ids) > 1:
        raise QueryError(
            f"the result has rows of {len(ids)} runs, such as {ids[0]} and {ids[1]}; filter on one"
        )
    return StoredRun(lake, History(lake).find(ids[0]))


def _refuse_misplaced(connection: Connection, height: int, width: int) -> None:
    is_on_the_grid = f"down between 0 and {height - 1} and across between 0 and {width - 1}"
    for chosen, cause in (
        (
            f"where ({is_on_the_grid} and down % 1 = 0 and across % 1 = 0) is not true",
            f"is no cell of the grid of {height} x {width}",
        ),
        ("group by all having count(*) > 1", "is given twice"),
    ):
        first = f"select down, across from cells_out {chosen} order by all limit 1"
        for row, col in connection.execute(first).fetchall():
            if row is None or col is None:
                raise QueryError("the result has a null row or col")
            raise QueryError(f"row {row:.15g}, col {col:.15g} {cause}")


def write_result(connection: Connection, lake: Lake, rows: Relation, target: Path) -> None:
    """A cell with no row, or with a null, is no-data."""
    name, is_whole = _value_column(rows)
    value = f"{identifier(name)}::{'bigint' if is_whole else 'double'}"
    cells = rows.project(
        f'run_id::varchar as run_id, "row"::double as down, col::double as across, {value} as value'
    )
    cells.query(
        "result_cells", "create or replace temp table cells_out as from result_cells order by down"
    )
    grid = _run_of_cells(connection, lake).grid()
    _refuse_misplaced(connection, grid["height"], grid["width"])
    kind, nodata = "float64", math.nan
    if is_whole:
        [(largest,)] = connection.execute(
            "select coalesce(max(abs(value)), 0) from cells_out"
        ).fetchall()
        if largest >= 2**53:
            raise QueryError(
                f"the column {name} has numbers too large for GDAL; try {name}::double"
            )
        kind, nodata = ("int32", -(2**31)) if largest < 2**31 else ("int64", -(2**53))

    def layer(window: Window) -> Array:
        top, laid_out = window.rows.start, np.full(tuple(map(len, window)), nodata, kind)
        found = connection.sql(
            "select down::integer, across::integer, value from cells_out "
            f"where down between {top} and {window.rows[-1]} and value is not null"
        )
        down, across, values = (column.to_numpy() for column in found.pl())
        laid_out[down - top, across] = values
        return laid_out

    every_cell = Window(range(grid["height"]), range(grid["width"]))
    _write(grid, every_cell, [Raster(name, kind, nodata, layer)], target)
