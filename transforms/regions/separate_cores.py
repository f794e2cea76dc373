"""The twin of regions/separate_cores.sql, and of core_cells.sql, which explains the method.

An edge may reach far into other bands. So each band first tells how far its own reaches in each
column, and the work is the same whatever the depth.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.base.dense import Array, ranges
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import step
from gridlake.transforms.regions.components import components
from gridlake.transforms.regions.patches import BEYOND, OWN, Layout, Patches, Spans
from gridlake.transforms.regions.ruler import Ground, Ruler

_FAR = 1 << 30  # rows


class _Reach(NamedTuple):
    """The last row that edges reach going down, and the first that they reach going up."""

    down: Array
    up: Array


def _reach_of_cells(run: Run, ruler: Ruler, patches: Patches) -> _Reach:
    spans, grid, rules = patches.spans(), patches.grid, run.tables.parameters
    here, (col, span) = grid[OWN, OWN], ranges(spans.first, spans.length)
    across = (1 + np.minimum(col - spans.first[span], spans.last[span] - col)).astype(np.int32)
    if (depth := rules["edge_depth"]) is not None:
        from_the_side, from_the_end = depth - across, depth - 1
    else:
        depth, rows = rules["edge_metres"] * (1 + 1e-9) / ruler.metres, patches.map_rows(spans)
        height = ruler.heights(rows)[span]
        left = depth**2 - (across * ruler.widths(rows)[span]) ** 2
        from_the_side = np.where(left < 0, -1, np.sqrt(left.clip(0)) // height)
        from_the_end = depth // height - 1
    is_labelled, row = here > 0, spans.row[span]
    reaches = _Reach(np.full(here.shape, -1, np.int32), np.full(here.shape, _FAR, np.int32))
    for reach, facing, sign, end in (
        (reaches.down, "north", 1, "max_row"),
        (reaches.up, "south", -1, "min_row"),
    ):
        is_end = (here != grid[BEYOND[facing]])[is_labelled]
        rows = np.maximum(from_the_side, np.where(is_end, from_the_end, -1))
        # Past its own patch it could reach another zone of a sheet, whose rows have other heights.
        most = sign * (patches.by_patch(end)[spans.patch] - spans.row)[span]
        reach[is_labelled] = row + sign * np.minimum(rows, most)
    return reaches


def _reach_of_band(run: Run, ruler: Ruler, saved: Saved[Patches]) -> _Reach:
    reach = _reach_of_cells(run, ruler, saved.load())
    return _Reach(reach.down.max(axis=0), reach.up.min(axis=0))


def _core(run: Run, ruler: Ruler, patches: Patches, of_others: _Reach | None) -> Array:
    """Each cell's patch if it is core, with a column of none on each side."""
    grid, band = patches.grid, patches.band
    if run.tables.parameters.get("has_border"):
        is_core = run.tables.grid("map_cores", pl.lit(True), band)[OWN, OWN]
    elif of_others is None:
        is_core = np.logical_and.reduce(
            [grid[OWN, OWN] == grid[beyond] for beyond in BEYOND.values()]
        )
    else:
        reach, row = _reach_of_cells(run, ruler, patches), np.arange(band.top, band.bottom)[:, None]
        down = np.maximum(np.maximum.accumulate(reach.down), of_others.down)
        up = np.minimum(np.minimum.accumulate(reach.up[::-1])[::-1], of_others.up)
        is_core = (down < row) & (up > row)
    return np.asarray(grid[OWN] * np.pad(is_core, ((0, 0), (1, 1))))


def _touching(spans: Spans) -> tuple[Array, Array]:
    """The pairs of spans of one patch that touch, in successive rows."""
    pitch = np.int64(spans.last.max(initial=0)) + 3
    first, last = spans.row * pitch + spans.first, spans.row * pitch + spans.last
    start = last.searchsorted(first - pitch - 1)
    upper, lower = ranges(start, first.searchsorted(last - pitch + 1, "right") - start)
    is_one_patch = spans.patch[upper] == spans.patch[lower]
    return upper[is_one_patch], lower[is_one_patch]


def _joined(parts: pl.DataFrame, one: Array, other: Array) -> tuple[pl.DataFrame, Array]:
    """Join linked parts, which are in reading order. Gives the wholes, and each part's whole."""
    low, high = (pl.Series(end(one, other), dtype=pl.UInt32) for end in (np.minimum, np.maximum))
    owner, first = components(parts.height, low, high)
    whole, sums = owner.to_numpy(), {}
    for name in {"cells", "ground_area"}.intersection(parts.columns):
        sums[name] = pl.Series(np.bincount(whole, parts[name].to_numpy())).cast(parts[name].dtype)
    return parts[first].with_columns(**sums), whole


def _write(run: Run, cores: pl.DataFrame, part: int) -> None:
    if "ground_area" not in cores.columns:
        cores = cores.with_columns(ground_area=None)
    run.write_parts("separate_cores", [cores], part)


def _write_band(
    run: Run, ruler: Ruler, task: tuple[Saved[Patches], _Reach | None]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Write the cores that lie within a band. Gives the others, and their spans at the seams."""
    patches = task[0].load()
    band = patches.band
    spans = Spans.of(_core(run, ruler, patches, task[1]), band.top)
    region = patches.by_patch("region")[spans.patch]
    parts = pl.DataFrame(
        {
            "row": spans.row,
            "col": spans.first,
            "region": region,
            "cells": spans.length.astype(np.int64),
        }
    )
    if isinstance(ruler, Ground):
        parts = parts.with_columns(ground_area=spans.length * ruler.areas(patches.map_rows(spans)))
    cores, owner = _joined(parts, *_touching(spans))
    at_a_seam = (spans.row == band.top) | (spans.row == band.bottom - 1)
    is_open = np.bincount(owner[at_a_seam], minlength=cores.height) > 0
    _write(run, cores.filter(~is_open), band.number)
    rim = spans._replace(patch=region).at(at_a_seam)
    core = (is_open.cumsum() - 1)[owner[at_a_seam]]
    return cores.filter(is_open), pl.DataFrame({**rim._asdict(), "core": core})


def _reach_of_others(run: Run, layout: Layout) -> list[_Reach | None]:
    """For each band. An edge of one cell needs none, since the band's halo shows it."""
    if run.tables.parameters["edge_depth"] == 1 or run.tables.parameters.get("has_border"):
        return [None] * len(layout.bands)
    by_band = run.map("edges", partial(_reach_of_band, run, layout.ruler), layout.patches)
    down = np.maximum.accumulate(
        [np.full_like(by_band[0].down, -1), *(reach.down for reach in by_band)]
    )
    up = np.minimum.accumulate(
        [np.full_like(by_band[0].up, _FAR), *(reach.up for reach in by_band[::-1])]
    )
    return list(map(_Reach, down[:-1], up[-2::-1]))


@step(writes=["separate_cores"])
def separate_cores(run: Run, layout: Layout) -> None:
    tasks = list(zip(layout.patches, _reach_of_others(run, layout), strict=True))
    opened = run.map("separate_cores", partial(_write_band, run, layout.ruler), tasks)
    before = np.cumsum([0, *(cores.height for cores, _ in opened)])
    rims = pl.concat(
        rim.with_columns(pl.col("core") + before[at]) for at, (_, rim) in enumerate(opened)
    )
    *spans, core = (column.to_numpy() for column in rims)
    upper, lower = _touching(Spans(*spans))
    cores, _ = _joined(pl.concat(cores for cores, _ in opened), core[upper], core[lower])
    _write(run, cores, len(layout.bands))
