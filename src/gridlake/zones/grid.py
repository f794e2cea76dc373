"""Zones as a grid that lies over a map, or as windows that are cut out of it.

Windows are laid side by side on one sheet, with no-data between them.
One run of the sheet then measures each as if it were alone, and zones may overlap on the map.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.base.text import counted, quoted
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid, ReadCodes
from gridlake.readers.reading import Spool, check_size

_BAND_CELLS = 1 << 22
_MOST_NAMED = 5


@dataclass(frozen=True)
class ZoneWindow:
    """The rows and columns of a map in which one zone lies. Either may be empty."""

    name: str
    rows: range
    cols: range  # those of a circle may go on past the rim, round the earth
    holds: Callable[[range], Array]  # for some of its rows, which cells are in the zone
    cells_beyond: int  # those that it would have past the map's rim
    attributes: str | None = None  # JSON
    site: str | None = None
    radius: float | None = None


def within(first: float, last: float, size: int) -> range:
    """The rows, or the columns, from `first` to `last` that a map of this size has."""
    return range(max(math.floor(first), 0), max(min(math.floor(last) + 1, size), 0))


@dataclass(frozen=True)
class Squares:
    size: int
    height: int
    width: int

    @cached_property
    def values(self) -> list[str | None]:
        rows, cols = (range(math.ceil(side / self.size)) for side in (self.height, self.width))
        return [None, *(f"{row}_{col}" for row in rows for col in cols)]

    @property
    def cells_beyond(self) -> Array:
        """By code from 1: the cells that each would have past the map's rim."""
        rows, cols = (
            np.minimum(side - np.arange(0, side, self.size), self.size)
            for side in (self.height, self.width)
        )
        return np.asarray(self.size**2 - np.outer(rows, cols).ravel())

    def codes(self, top: int, bottom: int) -> Array:
        row, col = (
            np.arange(*ends, dtype=np.int32) // self.size
            for ends in ((top, bottom), (0, self.width))
        )
        return row[:, None] * math.ceil(self.width / self.size) + (col + 1)


@dataclass(frozen=True)
class Spooled:
    values: list[str | None]
    spool: Spool

    def codes(self, top: int, bottom: int) -> Array:
        return self.spool.rows(top, bottom)


def _shelves(windows: list[ZoneWindow], width: int) -> Iterator[list[tuple[int, int]]]:
    """Rows of windows, tallest first. Each window is given as its index and its first column."""
    shelf: list[tuple[int, int]] = []
    left = 0
    for at in sorted(range(len(windows)), key=lambda at: -len(windows[at].rows)):
        if windows[at].rows and windows[at].cols:
            if left + len(windows[at].cols) > width:
                yield shelf
                shelf, left = [], 0
            shelf.append((at, left))
            left += len(windows[at].cols) + 1
    yield shelf


def fill_sheet(
    windows: list[ZoneWindow], read: ReadCodes, cells: Spool, zones: Spool, frames: Spool | None
) -> Array:
    """Write the sheet's cells and their zones. Gives each window's offsets in rows and columns.

    With `frames`, a window also keeps its cells outside the zone, and those tell whose they are.
    """
    area = sum((len(window.rows) + 1) * (len(window.cols) + 1) for window in windows if window.rows)
    width = max(1, math.isqrt(area), *(len(window.cols) for window in windows if window.rows))
    try:
        check_size(area // width, width, cells.limits)
    except InputError as error:
        radius = max(window.radius or 0 for window in windows)
        what = f"circles of up to --radius {radius:.12g}" if radius else "zones"
        cause = f"side by side, the {len(windows):,} {what} make too large a sheet: {error.cause}"
        raise InputError(cause) from error
    offsets, step = np.zeros((len(windows), 2), np.int64), max(1, _BAND_CELLS // width)
    for shelf in _shelves(windows, width):
        height = len(windows[shelf[0][0]].rows) + 1 if shelf else 1
        for at, left in shelf:
            offsets[at] = windows[at].rows.start - cells.height, windows[at].cols.start - left
        for top in range(0, height, step):
            codes, zone, frame = np.zeros((3, min(step, height - top), width), np.uint32)
            for at, left in shelf:
                window = windows[at]
                if rows := window.rows[top : top + step]:
                    place = np.s_[: len(rows), left : left + len(window.cols)]
                    holds = window.holds(rows)
                    codes[place] = read(rows, window.cols) * (holds | (frames is not None))
                    zone[place], frame[place] = holds * (at + 1), at + 1
            cells.append(codes.astype(np.min_scalar_type(codes.max())))
            zones.append(zone.astype(np.min_scalar_type(len(windows))))
            if frames:
                frames.append(frame.astype(np.min_scalar_type(len(windows))))
    return offsets


class Zones(Protocol):
    """Like a grid whose values are the zones' names. Code 0 is no zone."""

    @property
    def values(self) -> list[str | None]: ...

    def codes(self, top: int, bottom: int) -> Array: ...


@dataclass(frozen=True, kw_only=True)
class ZonedGrid(Grid):
    """A grid whose cells in no zone are no-data."""

    zones: Zones
    windows: pl.DataFrame  # by code from 1: cells_beyond, and most columns of `zone_windows`
    has_border: bool  # the cells outside the zones count for the cores
    frames: Zones | None = None  # of a sheet with a border: the window that each cell is in
    cut_from: Extent | None = None  # set if the grid is a sheet of zones, and not the map itself

    @property
    def extent(self) -> Extent:
        if self.cut_from is None:
            return super().extent
        return replace(self.cut_from, georeference=self.georeference)

    @property
    def is_cut_out(self) -> bool:
        return self.cut_from is not None

    def on_the_map(self, cells: Array) -> Array:
        rows, cols = cells.T
        zones = (self.frames or self.zones).codes(rows[0], rows[-1] + 1)[rows - rows[0], cols]
        return np.asarray(
            cells + self.windows.select("row_offset", "col_offset").to_numpy()[zones - 1]
        )

    def codes(self, top: int, bottom: int) -> Array:
        codes: Array = super().codes(top, bottom) * (self.zones.codes(top, bottom) > 0)
        return codes

    def map_rows(self, top: int, bottom: int) -> Array:
        """The row on the map of each cell in some rows."""
        rows = np.arange(top, bottom)[:, None]
        if self.frames is None:
            return rows
        offsets = np.concatenate(([0], self.windows["row_offset"]))
        return np.asarray(rows + offsets[self.frames.codes(top, bottom)])

    def codes_with_border(self, top: int, bottom: int) -> Array:
        return super().codes(top, bottom)

    def pieces(self) -> Iterator[tuple[int, Array]]:
        """With a border, the cells outside the zones must be of known classes too."""
        for top, codes in super().pieces():
            yield top, self.codes_with_border(top, top + len(codes)) if self.has_border else codes

    def codes_with_zones(self, top: int, bottom: int) -> Array:
        """One number for each cell's zone and value, which `divmod` by the values takes apart."""
        codes, zones = super().codes(top, bottom), self.zones.codes(top, bottom)
        both = zones.astype(np.uint32) * np.uint32(len(self.values)) + codes.astype(np.uint32)
        valued: Array = both * ((codes > 0) & (zones > 0))
        return valued


def survey(grid: ZonedGrid, notes: list[str]) -> pl.DataFrame:
    """The rows of the table `zone_windows`, with a note on the zones that have no cell."""
    names = grid.zones.values
    if len(names) * len(grid.values) >= 2**31:
        raise InputError("the zones times the values are over 2 billion; use fewer, or --classes")
    cells, has_values = np.zeros(len(names), np.int64), np.zeros(len(names), bool)
    for top, codes in grid.pieces():
        zones = grid.zones.codes(top, top + len(codes))
        cells += np.bincount(zones.ravel(), minlength=len(names))
        has_values[zones[codes > 0]] = True
    if not cells[1:].any():
        raise InputError(
            "--zones: no zone lies on the map; is it in another place, or is a coordinate system "
            "wrong or missing? --crs gives the map's"
        )
    if len(empty := np.flatnonzero(~has_values[1:]) + 1):
        shown = ", ".join(quoted(names[at] or "") for at in empty[:_MOST_NAMED])
        more = ", ..." if len(empty) > _MOST_NAMED else ""
        notes.append(f"no cell with a value lies in {counted(len(empty), 'zone')}: {shown}{more}")
    circles = grid.windows.drop_nulls("radius")
    if cut_short := (circles["cells_beyond"] > 0).sum():
        notes.append(
            f"the map's rim cuts off {cut_short:,} of {counted(circles.height, 'circle')}; "
            "regions.zones has the coverage of each"
        )
    return grid.windows.with_columns(
        zone=pl.Series(names[1:], dtype=pl.String), full_cells=pl.col("cells_beyond") + cells[1:]
    )
