"""The twin of regions/labels.sql and regions/regions.sql, in three steps.

Each band is labelled on its own (pieces.py), the pieces are joined at the seams between the bands
(seams.py), and then each band writes its labels and the regions that start in it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from gridlake.base import dense
from gridlake.engine.bands import CACHED_CELLS, Band
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import ManifestUpdate, step
from gridlake.readers.builder import Grid
from gridlake.spec.options import RegionsOptions
from gridlake.transforms.regions.pieces import Labelled, label, outlines
from gridlake.transforms.regions.seams import Joins, Rim, finish, hand_down, join, outer_rim, rim
from gridlake.zones.grid import ZonedGrid

BYTES_PER_CELL = 250  # when every cell is a region
_LEAST_ROWS = 128  # thinner bands would leave too much of the work at the seams
_MOST_RIMS = 8  # joined at once


@dataclass(frozen=True)
class LabelledBand:
    band: Band
    labelled: Saved[Labelled]
    rim: Saved[Rim] | None  # the only band needs none


@dataclass(frozen=True)
class Pieces:
    """Each band, labelled on its own."""

    bands: list[LabelledBand]


@dataclass(frozen=True)
class Stitched:
    """Each band, with how its pieces join those of the others."""

    bands: list[tuple[LabelledBand, Saved[Joins] | None]]


def _label_band(run: Run, grid: Grid, connectivity: int, band: Band) -> LabelledBand:
    read = grid.codes_with_zones if isinstance(grid, ZonedGrid) else grid.codes
    codes = read(band.top, band.bottom).ravel()
    above = read(band.top - 1, band.top)[0] if band.top else np.zeros(grid.width, codes.dtype)
    centroids = grid.georeference.transform is not None
    labelled = label(codes, above, band.top, connectivity, centroids)
    own_rim = run.save(rim(labelled, grid.width)) if band.rows < grid.height else None
    return LabelledBand(band, run.save(labelled), own_rim)


@step(reads=["cells", "zone_cells", "parameters"])
def pieces(run: Run, options: RegionsOptions, grid: Grid) -> tuple[Pieces, ManifestUpdate]:
    cells = max(CACHED_CELLS, _LEAST_ROWS * grid.width)
    names = len(grid.values) + (len(grid.zones.values) if isinstance(grid, ZonedGrid) else 0)
    bands = run.bands(grid.height, grid.width, BYTES_PER_CELL, cells, names=names)
    labelled = run.map("pieces", partial(_label_band, run, grid, options.connectivity), bands)
    return Pieces(labelled), ManifestUpdate(work={"bands": len(bands)})


def _joins(run: Run, rims: list[Saved[Rim]], connectivity: int, at_once: int) -> list[Saved[Joins]]:
    """Join a few rims at a time, and then the rims of what has been joined, up to a single one."""
    taller, outer_rims = [], []
    for start in range(0, len(rims), at_once):
        joined = join([rim.load() for rim in rims[start : start + at_once]], connectivity)
        if len(rims) <= at_once:
            return list(map(run.save, hand_down(joined, None)))
        taller.append(run.save(joined))
        outer_rims.append(run.save(outer_rim(joined)))
    outer = zip(taller, _joins(run, outer_rims, connectivity, at_once), strict=True)
    return [
        run.save(joins)
        for tall, outer_joins in outer
        for joins in hand_down(tall.load(), outer_joins.load())
    ]


@step()
def seams(run: Run, options: RegionsOptions, grid: Grid, pieces: Pieces) -> Stitched:
    if not (rims := [band.rim for band in pieces.bands if band.rim]):
        return Stitched([(pieces.bands[0], None)])
    fitting = run.memory // (4 * BYTES_PER_CELL * grid.width)
    joins = _joins(run, rims, options.connectivity, at_once=min(max(fitting, 2), _MOST_RIMS))
    return Stitched(list(zip(pieces.bands, joins, strict=True)))


def _write_band(run: Run, grid: Grid, task: tuple[LabelledBand, Saved[Joins] | None]) -> None:
    labelled_band, joins = task
    band = labelled_band.band
    region, wholes = finish(labelled_band.labelled.load(), joins.load() if joins else None)
    cells = {**dense.positions(band.top, band.rows, grid.width), "region": region}
    is_labelled = region > 0
    if not is_labelled.all():
        cells = {name: column.filter(is_labelled) for name, column in cells.items()}
    run.write("labels", cells, band.number)
    code, zones = wholes["code"], {"region": wholes["region"].clear(), "zone": pl.Series([])}
    if isinstance(grid, ZonedGrid):
        zone, code = code // len(grid.values), code % len(grid.values)
        zones = {"region": wholes["region"], "zone": dense.as_text(zone, grid.zones.values)}
        if grid.cut_from and grid.georeference.transform:  # a centroid lies on the map
            for axis in ("row", "col"):
                wholes[f"{axis}_total"] += wholes["area"] * grid.windows[f"{axis}_offset"][zone - 1]
    wholes |= outlines(wholes, grid.georeference.transform)
    if "region_zones" in run.stores:
        run.write("region_zones", zones, band.number)
    wholes["value"] = dense.as_text(code, grid.values)
    wholes["map_unit"] = dense.repeated(grid.georeference.unit, len(wholes["code"]))
    run.write("regions", wholes, band.number)


@step(writes=["labels", "regions", "region_zones"])
def labels(run: Run, grid: Grid, stitched: Stitched) -> None:
    run.map("labels", partial(_write_band, run, grid), stitched.bands)
