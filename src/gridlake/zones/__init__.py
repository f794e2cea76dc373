"""Cutting a map into zones: by squares, by a raster on its grid, or by polygons."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gridlake.errors import InputBusyError, InputError
from gridlake.options.pipelines import RegionsOptions
from gridlake.readers.builder import Grid
from gridlake.readers.reading import Reading
from gridlake.terminal import counted, quoted
from gridlake.zones import files, polygons, rasters
from gridlake.zones.kinds import Array, Squares, Zones

_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class ZonedGrid(Grid):
    """A grid whose cells in no zone are no-data."""

    zones: Zones

    def codes(self, top: int, bottom: int) -> Array:
        codes: Array = super().codes(top, bottom) * (self.zones.codes(top, bottom) > 0)
        return codes

    def codes_with_zones(self, top: int, bottom: int) -> Array:
        """One number for each cell's zone and value, which `divmod` by the values takes apart."""
        codes, zones = super().codes(top, bottom), self.zones.codes(top, bottom)
        both = zones.astype(np.uint32) * np.uint32(len(self.values)) + codes.astype(np.uint32)
        valued: Array = both * ((codes > 0) & (zones > 0))
        return valued


def _from_file(
    grid: Grid, options: RegionsOptions, fingerprint: str, reading: Reading, scratch: Path
) -> Zones:
    path = Path(options.zones or "").expanduser()
    zones: Zones
    try:
        if polygons.recognised(path):
            zones = polygons.burnt(path, options.zone_field, grid, reading, scratch)
        elif options.zone_field:
            raise InputError("it is a raster, and so has no field for --zone-field")
        else:
            zones = rasters.read(path, grid, reading, scratch)
    except InputError as error:
        error.file = str(path)
        raise InputError(f"--zones {error}") from error
    if files.fingerprint(path) != fingerprint:
        raise InputBusyError("the file of zones changed while it was being read")
    return zones


def _note_empty_zones(grid: ZonedGrid, reading: Reading) -> None:
    has_cells = np.zeros(len(grid.zones.values), bool)
    for top, codes in grid.pieces():
        has_cells[grid.zones.codes(top, top + len(codes))[codes > 0]] = True
    empty = [
        name for name, has in zip(grid.zones.values, has_cells, strict=True) if name and not has
    ]
    if empty:
        names = ", ".join(map(quoted, empty[:_MOST_NAMED])) + (
            ", ..." if len(empty) > _MOST_NAMED else ""
        )
        reading.notes.append(f"no cell with a value lies in {counted(len(empty), 'zone')}: {names}")


def zoned(
    grid: Grid, options: RegionsOptions, fingerprint: str, reading: Reading, scratch: Path
) -> ZonedGrid:
    """`fingerprint` is that of the file of zones, as the run's options have it."""
    zones: Zones
    if size := options.zone_size:
        count = math.ceil(grid.height / size) * math.ceil(grid.width / size)
        if count > reading.limits.max_values:
            raise InputError(f"--zone-size {size} makes {count:,} zones; raise it, or --max-values")
        zones = Squares(size, grid.height, grid.width)
    else:
        (scratch := scratch / "zones").mkdir(exist_ok=True)
        zones = _from_file(grid, options, fingerprint, reading, scratch)
    if len(zones.values) * len(grid.values) >= 2**31:
        raise InputError("the zones times the values are over 2 billion; use fewer, or --classes")
    cut = ZonedGrid(**vars(grid), zones=zones)
    _note_empty_zones(cut, reading)
    return cut
