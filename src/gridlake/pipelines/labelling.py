"""The steps of regions' twin: label each band, join the seams, and write the regions."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from gridlake.lake.scratch import Saved
from gridlake.options.pipelines import RegionsOptions
from gridlake.readers.builder import Grid
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.pipeline import ManifestUpdate
from gridlake.runner.run import Run
from gridlake.transforms import dense, regions
from gridlake.transforms.bands import Band
from gridlake.transforms.regions import Labelled
from gridlake.transforms.seams import Joins, Rim, finish, hand_down, join, outer_rim, rim
from gridlake.zones import ZonedGrid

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


def _label_band(run: Run[RegionsOptions], grid: Grid, band: Band) -> LabelledBand:
    read = grid.codes_with_zones if isinstance(grid, ZonedGrid) else grid.codes
    codes = read(band.top, band.bottom).ravel()
    above = read(band.top - 1, band.top)[0] if band.top else np.zeros(grid.width, codes.dtype)
    centroids = grid.georeference.transform is not None
    labelled = regions.label(codes, above, band.top, run.options.connectivity, centroids)
    own_rim = run.save(rim(labelled, grid.width)) if band.rows < grid.height else None
    return LabelledBand(band, run.save(labelled), own_rim)


def pieces(
    run: Run[RegionsOptions], executor: Executor, grid: Grid
) -> tuple[Pieces, ManifestUpdate]:
    cells = max(bands.CACHED_CELLS, _LEAST_ROWS * grid.width)
    cut = bands.cut(run, grid.height, grid.width, BYTES_PER_CELL, cells)
    labelled = executor.each(run, "pieces", partial(_label_band, run, grid), cut)
    return Pieces(labelled), ManifestUpdate(work={"bands": len(cut)})


def _joins(run: Run[RegionsOptions], rims: list[Saved[Rim]], at_once: int) -> list[Saved[Joins]]:
    """Join the rims in groups, and the groups in turn. See transforms/seams.py."""
    groups, outer_rims = [], []
    for start in range(0, len(rims), at_once):
        joined = join(
            [each.load() for each in rims[start : start + at_once]], run.options.connectivity
        )
        if len(rims) <= at_once:
            return list(map(run.save, hand_down(joined, None)))
        groups.append(run.save(joined))
        outer_rims.append(run.save(outer_rim(joined)))
    outer = zip(groups, _joins(run, outer_rims, at_once), strict=True)
    return [run.save(each) for group, own in outer for each in hand_down(group.load(), own.load())]


def seams(run: Run[RegionsOptions], grid: Grid, pieces: Pieces) -> Stitched:
    if not (rims := [each.rim for each in pieces.bands if each.rim]):
        return Stitched([(pieces.bands[0], None)])
    fitting = run.memory // (4 * BYTES_PER_CELL * grid.width)
    joins = _joins(run, rims, at_once=min(max(fitting, 2), _MOST_RIMS))
    return Stitched(list(zip(pieces.bands, joins, strict=True)))


def _write_band(
    run: Run[RegionsOptions], grid: Grid, task: tuple[LabelledBand, Saved[Joins] | None]
) -> None:
    own, joins = task
    band = own.band
    region, wholes = finish(own.labelled.load(), joins.load() if joins else None)
    cells = {**dense.positions(band.top, band.rows, grid.width), "region": region}
    if not (is_labelled := region > 0).all():
        cells = {name: column.filter(is_labelled) for name, column in cells.items()}
    run.write("labels", cells, band.number)
    wholes |= regions.outlines(wholes, grid.georeference.transform)
    code, zones = wholes["code"], {"region": wholes["region"].clear(), "zone": pl.Series([])}
    if isinstance(grid, ZonedGrid):
        zone, code = code // len(grid.values), code % len(grid.values)
        zones = {"region": wholes["region"], "zone": dense.as_text(zone, grid.zones.values)}
    if run.stores("region_zones"):
        run.write("region_zones", zones, band.number)
    wholes["value"] = dense.as_text(code, grid.values)
    wholes["map_unit"] = dense.repeated(grid.georeference.unit, len(wholes["code"]))
    run.write("regions", wholes, band.number)


def labels(run: Run[RegionsOptions], executor: Executor, grid: Grid, stitched: Stitched) -> None:
    executor.each(run, "labels", partial(_write_band, run, grid), stitched.bands)
