"""Reading a map in zones: squares, those of a raster, polygons, or circles around sites."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputBusyError, InputError
from gridlake.geo.georeference import Extent
from gridlake.geo.scale import Scale
from gridlake.readers import classes
from gridlake.readers.builder import Grid, ReadCodes
from gridlake.readers.classes import Classes, Entry
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading, Spool, faults_in
from gridlake.spec.options import GridOptions, RegionsOptions
from gridlake.zones import border, layers, sites
from gridlake.zones.grid import Spooled, Squares, ZonedGrid, ZoneWindow, fill_sheet, within
from gridlake.zones.lining_up import LinedUp, lined_up
from gridlake.zones.polygons import Polygons

_HINT = "resample it to the map's grid, or give polygons"


@dataclass(frozen=True)
class Raster(LinedUp):
    """A raster of zones."""

    @property
    def values(self) -> list[str | None]:
        return self.grid.values

    def codes(self, top: int, bottom: int) -> Array:
        return self.window(range(top, bottom), range(self.extent.width), self.grid.codes)

    @property
    def cells_beyond(self) -> list[int]:
        """For each zone, by code, how many of its cells lie past the map's rim."""
        counts, cols = np.zeros(len(self.values), np.int64), self.map_cols
        for top, codes in self.grid.pieces():
            rows = np.array(self.rows[top : top + len(codes)])[:, None]
            is_off = (
                (rows < 0) | (rows >= self.extent.height) | (cols < 0) | (cols >= self.extent.width)
            )
            counts += np.bincount(codes[is_off], minlength=len(counts))
        return list(map(int, counts))

    def _holds(self, code: int, cols: range, rows: range) -> Array:
        return np.asarray(self.window(rows, cols, self.grid.codes) == code)

    def windows(self) -> list[ZoneWindow]:
        least, most = np.full((2, len(self.values)), 2**40), np.full((2, len(self.values)), -1)
        for top, codes in self.grid.pieces():
            down, across = np.nonzero(codes)
            places = np.array(self.rows[top : top + len(codes)])[down], self.map_cols[across]
            for axis, at in enumerate(places):
                np.minimum.at(least[axis], codes[down, across], at)
                np.maximum.at(most[axis], codes[down, across], at)
        windows, beyond = [], self.cells_beyond
        for code, name in enumerate(self.values[1:], 1):
            rows = within(least[0, code], most[0, code], self.extent.height)
            cols = within(least[1, code], most[1, code], self.extent.width)
            windows.append(
                ZoneWindow(name or "", rows, cols, partial(self._holds, code, cols), beyond[code])
            )
        return windows


def _without_fills(zones: Grid, options: RegionsOptions) -> Grid:
    """--nodata is for the map. Of the zones it takes only a value that is hardly a zone."""
    listed = set(map(zones.spelling, options.nodata_values))
    if not options.all_classes and (
        doubt := classes.first_doubt(zones, "zone", listed.__contains__)
    ):
        value, cell = doubt
        raise InputError(
            f"{cell}. If it marks the cells of no zone, give --nodata "
            f"{value}. If it is a zone, give --all-classes"
        )
    dropped = listed & {zones.values[code] for code, _ in classes.doubts(zones)}
    kept = [Entry(value, "" if value in dropped else value, "") for value in zones.values if value]
    return Classes(zones, kept).applied([]) if dropped else zones


def _read_raster(
    path: Path, extent: Extent, options: RegionsOptions, of_map: Reading, scratch: Path
) -> Raster:
    reading = Reading(path, of_map.limits, layers.beside(path))
    try:
        placed = lined_up(read_grid(reading, scratch, GridOptions()), extent, _HINT)
        raster = Raster(**vars(replace(placed, grid=_without_fills(placed.grid, options))))
    except InputError as error:
        if reading.form.get("format") == "long":
            error.cause += ". If its rows are sites, give --radius"
        raise
    of_map.notes += [f"--zones: {note}" for note in reading.notes]
    if bool(raster.grid.georeference.transform) != bool(extent.georeference.transform):
        of_map.notes.append(
            "only one of the map and its zones has a georeference, so they are matched by cell"
        )
    return raster


def _windows_table(
    cells_beyond: list[int] | Array, attributes: Sequence[str | None] = ()
) -> pl.DataFrame:
    return pl.DataFrame({"cells_beyond": pl.Series(cells_beyond, dtype=pl.Int64)}).with_columns(
        site=pl.lit(None, pl.String),
        radius=pl.lit(None, pl.Float64),
        row_offset=0,
        col_offset=0,
        attributes=pl.Series(attributes or [None] * len(cells_beyond), dtype=pl.String),
    )


def _round_the_earth(read: ReadCodes, extent: Extent) -> ReadCodes:
    """Also reads columns past the map's rim, which come round the earth to its other side."""

    def read_anywhere(rows: range, cols: range) -> Array:
        codes = np.zeros((len(rows), len(cols)), np.uint32)
        for start, stop in sites.copies_of_the_map(extent):
            if shared := range(max(cols.start, start), min(cols.stop, stop)):
                place = slice(shared.start - cols.start, shared.stop - cols.start)
                codes[:, place] = read(rows, range(shared.start - start, shared.stop - start))
        return codes

    return read_anywhere


@dataclass
class _ZonedReading:
    read_map: Callable[..., Grid]  # it takes a `cutter`, if the zones are those of a file
    reading: Reading
    scratch: Path
    options: RegionsOptions
    fingerprint: str  # of the file of zones, as the run's options have it
    scale: Scale | None  # the map's, by which lengths in metres are cut out of it

    @contextmanager
    def _file(self) -> Iterator[Path]:
        path = Path(self.options.zones or "").expanduser()
        try:
            with faults_in(path):
                yield path
        except InputError as error:
            raise InputError(f"--zones {error}") from error
        if layers.fingerprint(path) != self.fingerprint:
            raise InputBusyError("the file of zones changed while it was being read")

    def _areas(self, path: Path, extent: Extent) -> Polygons | Raster:
        if features := layers.read(path, self.options, "polygon", self.reading):
            return Polygons.of(features, extent, self.reading.notes)
        if self.options.zone_field or self.options.zone_layer:
            raise InputError(
                "it is a raster, and so has no field for --zone-field and no layer for "
                "--zone-layer. If it is a table of sites, give --radius"
            )
        return _read_raster(path, extent, self.options, self.reading, self.scratch / "zones")

    def _windows(self, extent: Extent) -> list[ZoneWindow]:
        with self._file() as path:
            if not self.options.radius:
                return self._areas(path, extent).windows()
            return sites.circles_around(path, self.options, extent, self.reading)

    def _spool(self, name: str = "zone-codes") -> Spool:
        return Spool(self.scratch / name, self.reading.limits)

    def cut_out(self) -> ZonedGrid:
        cut: dict[str, Any] = {"has_border": self.options.border}
        spool, frames = self._spool(), self._spool("frames") if self.options.border else None

        def cutter(extent: Extent, read: ReadCodes, cells: Spool) -> None:
            extent = replace(extent, georeference=replace(extent.georeference, scale=self.scale))
            windows = self._windows(extent)
            if frames:
                windows = [
                    border.widened(window, self.options.edge_depth, extent) for window in windows
                ]
            offsets = fill_sheet(windows, _round_the_earth(read, extent), cells, spool, frames)
            cut["cut_from"] = extent
            cut["zones"] = Spooled([None, *(window.name for window in windows)], spool)
            cut["frames"] = frames and Spooled(cut["zones"].values, frames)
            beyond = [window.cells_beyond for window in windows]
            attributes = [window.attributes for window in windows]
            cut["windows"] = _windows_table(beyond, attributes).with_columns(
                site=pl.Series([window.site for window in windows], dtype=pl.String),
                radius=pl.Series([window.radius for window in windows], dtype=pl.Float64),
                row_offset=offsets[:, 0],
                col_offset=offsets[:, 1],
            )

        grid = self.read_map(cutter=cutter)
        return ZonedGrid(**vars(grid), **cut)

    def in_place(self) -> ZonedGrid:
        grid = self.read_map()
        zoned = partial(ZonedGrid, **vars(grid), has_border=self.options.border)
        if size := self.options.zone_size:
            count = math.ceil(grid.height / size) * math.ceil(grid.width / size)
            if count > self.reading.limits.max_values:
                raise InputError(
                    f"--zone-size {size} makes {count:,} zones; raise it, or --max-values"
                )
            squares = Squares(size, grid.height, grid.width)
            return zoned(zones=squares, windows=_windows_table(squares.cells_beyond))
        with self._file() as path:
            areas = self._areas(path, grid.extent)
            zones = areas.burnt(self._spool()) if isinstance(areas, Polygons) else areas
        attributes = areas.attributes[1:] if isinstance(areas, Polygons) else ()
        return zoned(zones=zones, windows=_windows_table(areas.cells_beyond[1:], attributes))


def read_zoned(
    read_map: Callable[..., Grid],
    reading: Reading,
    scratch: Path,
    options: RegionsOptions,
    fingerprint: str,
    scale: Scale | None,
) -> ZonedGrid:
    """Read a map with its zones, either cut out or in place.

    Squares never overlap, and cover the map, so they need not be cut out.
    """
    (scratch / "zones").mkdir(exist_ok=True)
    zoned = _ZonedReading(read_map, reading, scratch, options, fingerprint, scale)
    return zoned.cut_out() if options.cut_out and options.zones else zoned.in_place()
