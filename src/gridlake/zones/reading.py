"""Reading a map in zones: squares, those of a raster, polygons, or circles around sites."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputBusyError, InputError
from gridlake.geo.georeference import Extent
from gridlake.options.pipelines import RegionsOptions
from gridlake.readers.builder import ReadCodes
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading, lasting_faults
from gridlake.readers.spool import Spool
from gridlake.zones import circles, files, layers, rasters, sheet, sites
from gridlake.zones.grid import ZonedGrid
from gridlake.zones.kinds import Spooled, Squares, Window
from gridlake.zones.polygons import Polygons


def _windows_table(cells_beyond: list[int] | Array) -> pl.DataFrame:
    return pl.DataFrame({"cells_beyond": pl.Series(cells_beyond, dtype=pl.Int64)}).with_columns(
        site=pl.lit(None, pl.String), radius=pl.lit(None, pl.Float64), row_offset=0, col_offset=0
    )


def _round_the_earth(read: ReadCodes, extent: Extent) -> ReadCodes:
    """Also reads columns past the map's rim, which come round the earth to its other side."""

    def read_anywhere(rows: range, cols: range) -> Array:
        codes = np.zeros((len(rows), len(cols)), np.uint32)
        for start, stop in circles.copies_of_the_map(extent):
            if own := range(max(cols.start, start), min(cols.stop, stop)):
                place = slice(own.start - cols.start, own.stop - cols.start)
                codes[:, place] = read(rows, range(own.start - start, own.stop - start))
        return codes

    return read_anywhere


@dataclass
class _ZonedReading:
    reading: Reading
    scratch: Path
    options: RegionsOptions
    fingerprint: str  # of the file of zones, as the run's options have it

    @contextmanager
    def _file(self) -> Iterator[Path]:
        path = Path(self.options.zones or "").expanduser()
        try:
            with lasting_faults():
                yield path
        except InputError as error:
            error.file = str(path)
            raise InputError(f"--zones {error}") from error
        if files.fingerprint(path) != self.fingerprint:
            raise InputBusyError("the file of zones changed while it was being read")

    def _areas(self, path: Path, extent: Extent) -> Polygons | rasters.Raster:
        if features := layers.read(path, self.options, "polygon", self.reading):
            return Polygons.of(features, extent, self.reading.notes)
        if self.options.zone_field or self.options.zone_layer:
            raise InputError(
                "it is a raster, and so has no field for --zone-field and no layer for "
                "--zone-layer. If it is a table of sites, give --radius"
            )
        return rasters.read(path, extent, self.options, self.reading, self.scratch / "zones")

    def _windows(self, extent: Extent) -> list[Window]:
        with self._file() as path:
            if not self.options.radius:
                return self._areas(path, extent).windows()
            return sites.circles_around(path, self.options, extent, self.reading)

    def _spool(self) -> Spool:
        return Spool(self.scratch / "zone-codes", self.reading.limits)

    def cut_out(self) -> ZonedGrid:
        cut: dict[str, Any] = {}
        spool = self._spool()

        def cutter(extent: Extent, read: ReadCodes, cells: Spool) -> None:
            windows = self._windows(extent)
            offsets = sheet.fill(windows, _round_the_earth(read, extent), cells, spool)
            cut["cut_from"] = extent
            cut["zones"] = Spooled([None, *(each.name for each in windows)], spool)
            cut["windows"] = _windows_table([each.cells_beyond for each in windows]).with_columns(
                site=pl.Series([each.site for each in windows], dtype=pl.String),
                radius=pl.Series([each.radius for each in windows], dtype=pl.Float64),
                row_offset=offsets[:, 0],
                col_offset=offsets[:, 1],
            )

        grid = read_grid(
            self.reading,
            self.scratch,
            self.options,
            nodata=self.options.nodata_values,
            cutter=cutter,
        )
        return ZonedGrid(**vars(grid), **cut)

    def in_place(self) -> ZonedGrid:
        grid = read_grid(
            self.reading, self.scratch, self.options, nodata=self.options.nodata_values
        )
        if size := self.options.zone_size:
            count = math.ceil(grid.height / size) * math.ceil(grid.width / size)
            if count > self.reading.limits.max_values:
                raise InputError(
                    f"--zone-size {size} makes {count:,} zones; raise it, or --max-values"
                )
            squares = Squares(size, grid.height, grid.width)
            return ZonedGrid(
                **vars(grid), zones=squares, windows=_windows_table(squares.cells_beyond)
            )
        with self._file() as path:
            areas = self._areas(path, grid.extent)
            zones = areas.burnt(self._spool()) if isinstance(areas, Polygons) else areas
        return ZonedGrid(**vars(grid), zones=zones, windows=_windows_table(areas.cells_beyond[1:]))


def read_zoned(
    reading: Reading, scratch: Path, options: RegionsOptions, fingerprint: str
) -> ZonedGrid:
    """Squares never overlap, and cover the map, so they need not be cut out."""
    (scratch / "zones").mkdir(exist_ok=True)
    zoned = _ZonedReading(reading, scratch, options, fingerprint)
    return zoned.cut_out() if options.cut_out and options.zones else zoned.in_place()
