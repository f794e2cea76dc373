"""Zones from a raster, or any other grid, that lies cell on cell over the map."""

from pathlib import Path

import numpy as np

from gridlake.errors import InputError, optional
from gridlake.georeference import Georeference
from gridlake.options.pipelines import GridOptions
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading
from gridlake.zones import files

_HINT = "resample it to the map's grid, or give polygons"


def _corners(place: Georeference, grid: Grid) -> list[float]:
    x, y, x_per_col, y_per_col, x_per_row, y_per_row = place.transform or ()
    right = [x + grid.width * x_per_col, y + grid.width * y_per_col]
    return [x, y, *right, x + grid.height * x_per_row, y + grid.height * y_per_row]


def _require_one_grid(zones: Grid, grid: Grid) -> None:
    if (zones.height, zones.width) != (grid.height, grid.width):
        sizes = f"{zones.height} x {zones.width} cells, and the map {grid.height} x {grid.width}"
        raise InputError(f"it is on another grid: it has {sizes}; {_HINT}")
    theirs, ours = zones.georeference, grid.georeference
    if theirs.transform and ours.transform:
        cell = max(map(abs, ours.transform[2:]))
        if not np.allclose(_corners(theirs, grid), _corners(ours, grid), rtol=0, atol=cell / 100):
            raise InputError(f"it is on another grid: its origin or cell size differs; {_HINT}")
    if theirs.crs and ours.crs and theirs.crs != ours.crs:
        rasterio = optional("rasterio", "geo", "Comparing two coordinate systems")
        if theirs.as_crs(rasterio) != ours.as_crs(rasterio):
            raise InputError(f"it is on another grid: its coordinate system differs; {_HINT}")


def read(path: Path, grid: Grid, of_map: Reading, scratch: Path) -> Grid:
    reading = Reading(path, of_map.limits, files.beside(path))
    zones = read_grid(reading, scratch, GridOptions())
    _require_one_grid(zones, grid)
    of_map.notes += [f"--zones: {note}" for note in reading.notes]
    if bool(zones.georeference.transform) != bool(grid.georeference.transform):
        of_map.notes.append(
            "only one of the map and its zones has a georeference, so they are matched by cell"
        )
    return zones
