"""Lining a second raster up with a map: one of zones, or a pipeline's further input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo import systems
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid

_ALIGNED = 0.01  # of a cell


@dataclass(frozen=True)
class LinedUp:
    """A raster whose cells are cells of a map. It may cover more of the ground, or less."""

    grid: Grid
    extent: Extent  # the map's
    rows: range  # the map's row for each of its own; they count down if one of the two is south-up
    cols: range
    turn: int | None = None  # the columns round the earth, if one of the two goes all the way

    @cached_property
    def map_cols(self) -> Array:
        """The map's column for each of its own."""
        return np.array(self.cols) % self.turn if self.turn else np.array(self.cols)

    @property
    def overlaps(self) -> bool:
        ends = sorted((self.rows[0], self.rows[-1]))
        has_a_col = ((self.map_cols >= 0) & (self.map_cols < self.extent.width)).any()
        return bool(has_a_col and ends[0] < self.extent.height and ends[1] >= 0)

    def window(self, rows: range, cols: range, read: Callable[[int, int], Array]) -> Array:
        """What `read` gives of its rows, in some of the map's rows and columns. It is 0 outside."""
        down = (np.arange(rows.start, rows.stop) - self.rows.start) * self.rows.step
        across = (np.arange(cols.start, cols.stop) - self.cols.start) * self.cols.step
        if self.turn:
            across %= self.turn
        has_row = (down >= 0) & (down < len(self.rows))
        if not has_row.any():
            return np.zeros((len(rows), len(cols)), np.uint32 if self.grid.numbers else np.uint8)
        top = down[has_row].min()
        cells = read(top, down[has_row].max() + 1)
        cells = cells.take(down - top, 0, mode="clip").take(across, 1, mode="clip")
        return np.asarray(cells * (has_row[:, None] & (across >= 0) & (across < len(self.cols))))

    def on_the_map(self) -> Grid:
        """The raster with the map's size and place. Where it does not reach, it has no data."""
        columns, place = range(self.extent.width), self.extent.georeference
        return replace(self.grid, spool=_OnTheMap(self), columns=columns, georeference=place)


@dataclass(frozen=True)
class _OnTheMap:
    raster: LinedUp

    @property
    def height(self) -> int:
        return self.raster.extent.height

    @property
    def width(self) -> int:
        return self.raster.extent.width

    def rows(self, top: int, bottom: int) -> Array:
        read = self.raster.grid.as_spooled
        return self.raster.window(range(top, bottom), range(self.width), read)


def _are_apart(raster: Extent, crs: str) -> bool:
    """Whether PROJ would move a raster's cells to bring them into another system."""
    place = raster.georeference
    assert place.crs
    if systems.are_same(place.crs, crs):
        return False
    points = raster.lattice(3)
    moved = np.column_stack(systems.transformer(place.crs, crs).transform(*points.T))
    return not (abs(moved - points) < _ALIGNED * abs(place.steps).max()).all()


def lined_up(grid: Grid, extent: Extent, advice: str) -> LinedUp:
    """Line a raster up with a map.

    Raises InputError, with the `advice`, for a raster whose cells are not those of the map.
    """
    theirs, ours = grid.georeference, extent.georeference
    if theirs.crs and ours.crs and _are_apart(grid.extent, ours.crs):
        raise InputError(f"it is on another grid: its coordinate system differs; {advice}")
    if not (theirs.transform and ours.transform):
        if (grid.height, grid.width) != (extent.height, extent.width):
            raise InputError(
                f"it is on another grid: it has {grid.height} x {grid.width} cells, "
                f"and the map {extent.height} x {extent.width}; {advice}"
            )
        return LinedUp(grid, extent, range(grid.height), range(grid.width))
    corners = np.array([[0, 0], [grid.width, 0], [0, grid.height]])
    on_the_map, turn = ours.to_cells(theirs.to_map(corners)), None
    if graticule := extent.graticule:  # its longitudes may be counted another way round
        around = graticule.cols_around
        on_the_map[:, 0] -= around * np.round(
            (on_the_map[:2, 0].mean() - extent.width / 2) / around
        )
        widest = max(grid.width, extent.width)
        if abs(around - widest) < _ALIGNED:
            turn = widest
    steps = np.where((on_the_map[1:] - on_the_map[0]).diagonal() < 0, -1, 1)
    if abs(on_the_map - (np.round(on_the_map[0]) + corners * steps)).max() > _ALIGNED:
        raise InputError(f"it is on another grid: its origin or cell size differs; {advice}")
    (left, top), (across, down) = (np.round(on_the_map[0]) + (steps - 1) // 2).astype(int), steps
    rows = range(top, top + down * grid.height, down)
    cols = range(left, left + across * grid.width, across)
    return LinedUp(grid, extent, rows, cols, turn)
