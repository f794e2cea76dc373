"""GeoTIFFs that lie over a run's input: of its labels or rounds, and of a query's result."""

import math
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gridlake.base.connection import Connection, Relation
from gridlake.base.dense import Array
from gridlake.base.errors import QueryError, UsageError, optional
from gridlake.base.text import identifier
from gridlake.base.threads import checkpoint
from gridlake.engine.published import StoredRun, Window
from gridlake.engine.run import own_module
from gridlake.geo import systems
from gridlake.lake.history import History
from gridlake.lake.result_files import CUT_SHORT, replacing_output
from gridlake.lake.store import Lake

_TILE = 256
_BAND_CELLS = 1 << 23
_PLACE = ("run_id", "row", "col")


@contextmanager
def _replacing_raster(target: Path) -> Iterator[Path]:
    """GDAL puts a system that GeoTIFF cannot hold in a side file, which overrules the raster."""
    side_file = Path(f"{target}.aux.xml")
    with replacing_output(target) as draft:
        new_side_file = Path(f"{draft}.aux.xml")
        try:
            yield draft
            if new_side_file.exists():
                new_side_file.replace(side_file)
            else:
                side_file.unlink(missing_ok=True)  # it describes the raster that is replaced
        finally:
            new_side_file.unlink(missing_ok=True)


def _write(
    grid: dict[str, Any],
    target: Path,
    name: str,
    kind: str,
    nodata: float,
    layer: Callable[[Window], Array],
) -> None:
    rasterio = optional("rasterio", "geo", "Writing GeoTIFF")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    height, width = grid["height"], grid["width"]
    profile = {
        "driver": "GTiff",
        "count": 1,
        "dtype": kind,
        "nodata": nodata,
        "bigtiff": "if_safer",
    }
    profile |= {"height": height, "width": width, "tiled": True, "compress": "deflate"}
    if grid["origin_x"] is not None:
        order = ("x_per_col", "x_per_row", "origin_x", "y_per_col", "y_per_row", "origin_y")
        profile["transform"] = rasterio.Affine(*(grid[key] for key in order))
    if grid["crs"]:
        profile["crs"] = systems.as_wkt(grid["crs"])
    step = max(1, _BAND_CELLS // width // _TILE) * _TILE
    windows = [((top, min(top + step, height)), (0, width)) for top in range(0, height, step)]
    # GDAL reports no error that it meets as it closes a file, so the file is read back.
    with rasterio.Env(GDAL_CACHEMAX=64 << 20), _replacing_raster(target) as draft:
        written = []
        try:
            with rasterio.open(draft, "w", **profile) as raster:
                raster.set_band_description(1, name)
                for window in windows:
                    checkpoint()
                    cells = layer(Window(range(*window[0]), range(width))).astype(kind)
                    raster.write(cells, 1, window=window)
                    written.append(zlib.crc32(cells.data))
            with rasterio.open(draft) as raster:
                found = [zlib.crc32(raster.read(1, window=window).data) for window in windows]
                is_whole = found == written and bool(raster.crs) == bool(grid["crs"])
        except rasterio.errors.RasterioError as error:
            raise OSError(CUT_SHORT) from error
        if not is_whole:
            raise OSError(CUT_SHORT)


def write_raster(run: StoredRun, target: Path) -> None:
    grid = run.grid()
    loader = own_module(run.manifest.pipeline, "loader")
    if loader is None:
        raise UsageError(
            f"a {run.manifest.pipeline} run has no raster of its own; try `gridlake sql -o`"
        )
    _write(grid, target, *loader.LOADER.raster(run))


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

    _write(grid, target, name, kind, nodata, layer)
