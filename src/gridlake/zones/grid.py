"""A grid that has been read in zones."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.base.terminal import counted, quoted
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid

_MOST_NAMED = 5


class Zones(Protocol):
    """Like a grid whose values are the zones' names. Code 0 is no zone."""

    @property
    def values(self) -> list[str | None]: ...

    def codes(self, top: int, bottom: int) -> Array: ...


@dataclass(frozen=True, kw_only=True)
class ZonedGrid(Grid):
    """A grid whose cells in no zone are no-data."""

    zones: Zones
    windows: pl.DataFrame  # by code from 1: site, radius, cells_beyond, row_offset and col_offset
    cut_from: Extent | None = None  # set if the grid is a sheet of zones, and not the map itself

    @property
    def extent(self) -> Extent:
        return self.cut_from or super().extent

    @property
    def is_cut_out(self) -> bool:
        return self.cut_from is not None

    def on_the_map(self, cells: Array) -> Array:
        rows, cols = cells.T
        zones = self.zones.codes(rows[0], rows[-1] + 1)[rows - rows[0], cols]
        return np.asarray(
            cells + self.windows.select("row_offset", "col_offset").to_numpy()[zones - 1]
        )

    def codes(self, top: int, bottom: int) -> Array:
        codes: Array = super().codes(top, bottom) * (self.zones.codes(top, bottom) > 0)
        return codes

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
    return grid.windows.with_columns(
        zone=pl.Series(names[1:], dtype=pl.String), full_cells=pl.col("cells_beyond") + cells[1:]
    )
