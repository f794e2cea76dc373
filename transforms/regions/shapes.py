"""The twin of regions/shapes.sql, and of centres.sql and outer_corners.sql, which it reads.

A patch's centre must be known before the distances to it. So each band hands its spans to the band
in which their patch ends. That band walks through them twice, with a few in memory at a time.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array, is_first_of_its_kind, ranges, slices
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved, SavedList
from gridlake.engine.steps import step
from gridlake.transforms.regions.patches import (
    AFTER,
    BEFORE,
    OWN,
    Layout,
    Patches,
    Spans,
    patch_lookup,
)
from gridlake.transforms.regions.ruler import Ruler

_AT_ONCE = 1 << 16  # cells or pairs, so that their arrays stay in the processor's cache
_NOWHERE = -(1 << 30)

Handed = tuple[Spans, Array]
"""Spans with regions for their patches, and each one's neighbours by a corner in the row above."""


def _hand_on(
    run: Run, tops: Array, saved: Saved[Patches]
) -> tuple[Saved[pl.DataFrame], dict[int, Saved[Handed]]]:
    """Gives the patches that end in a band, and its spans by the band in which theirs end."""
    patches = saved.load()
    spans, grid, band = patches.spans(), patches.grid, patches.band
    here = grid[OWN, OWN]
    above = (here == grid[BEFORE, BEFORE]).view(np.uint8) + (here == grid[BEFORE, AFTER])
    touching = spans.sums(above * (here > 0), band.top)
    ends_in = tops.searchsorted(patches.by_patch("max_row"), "right") - 1
    end, handed = ends_in[spans.patch], {}
    spans = spans._replace(patch=patches.by_patch("region")[spans.patch])
    for number in np.unique(ends_in[ends_in >= band.number]):
        chosen = np.flatnonzero(end == number)
        handed[int(number)] = run.save((spans.at(chosen), touching[chosen]))
    return run.save(patches.frame.filter(ends_in[1:] == band.number)), handed


@dataclass(frozen=True)
class _Axis:
    """The rows, or the columns, of some patches' boxes, one patch after another.

    Each patch has one more at its end, so that there is a place for each line between them too.
    """

    least: Array  # by patch
    count: Array
    start: Array

    @classmethod
    def of(cls, ending: pl.DataFrame, axis: str) -> "_Axis":
        least, most = (ending[f"{end}_{axis}"].to_numpy() for end in ("min", "max"))
        count = most.astype(np.int64) - least + 2
        return cls(least, count, count.cumsum() - count)

    def places(self, patch: Array, at: Array) -> Array:
        return np.asarray((self.start - self.least)[patch] + at)

    def halved(self, sizes: Array) -> tuple[Array, Array]:
        """The slice through which each patch's halving line goes, and its part before the line."""
        so_far = sizes.cumsum()
        before = so_far[self.start] - sizes[self.start]
        half = (before + so_far[self.start + self.count - 2]) / 2
        at = so_far.searchsorted(half).clip(self.start, self.start + self.count - 2)
        return at - self.start + self.least, 1 - (so_far[at] - half) / sizes[at]


def _outer_corners(reach: Array, line: Array, patch: Array) -> Array:
    """Which corners of one side to keep, from how far each row reaches."""
    reach = np.maximum(reach, np.concatenate(([_NOWHERE], reach[:-1]))).astype(np.int64)
    is_on_the_stairs = np.zeros(len(reach), bool)
    for way in (1, -1):  # each patch is lifted above those before it, so one running maximum serves
        most = np.maximum.accumulate((reach + way * (patch << 32))[::way])
        is_on_the_stairs[::way] |= is_first_of_its_kind(most)
    kept = np.flatnonzero(is_on_the_stairs)
    reach, line, patch = reach[kept], line[kept], patch[kept]
    out, down = np.diff(reach), np.diff(line)
    stands_out = np.ones(len(kept), bool)
    stands_out[1:-1] = (out[:-1] * down[1:] > out[1:] * down[:-1]) | (patch[:-2] != patch[2:])
    return np.array([reach, line, patch])[:, stands_out]


def _diameters(ruler: Ruler, rows: _Axis, reaches: Array, offsets: Array) -> Array:
    line, patch = ranges(rows.least, rows.count)
    sides = []
    for reach in reaches:
        out, at, owner = _outer_corners(reach, line, patch)
        is_last = at == (rows.least + rows.count - 1)[owner]
        sides.append((out, ruler.y_within(at - is_last + offsets[owner], is_last), owner))
    (west, west_y, west_patch), (east, east_y, east_patch) = sides
    counts = np.bincount(east_patch)
    starts, counts = (counts.cumsum() - counts)[west_patch], counts[west_patch]
    diameters = np.zeros(len(rows.count))
    for some in slices(counts, _AT_ONCE):
        other, one = ranges(starts[some], counts[some])
        apart = ruler.distance(west[some][one] + east[other], west_y[some][one], east_y[other])
        np.maximum.at(diameters, west_patch[some][one], apart)
    return diameters


def _measured(ruler: Ruler, ending: pl.DataFrame, handed: Iterable[Handed]) -> pl.DataFrame:
    patch_of, offsets = patch_lookup(ending), ending["row_offset"].to_numpy()
    rows, cols = _Axis.of(ending, "row"), _Axis.of(ending, "col")
    row_sizes, col_steps = np.zeros(rows.count.sum()), np.zeros(cols.count.sum())
    reaches = np.full((2, len(row_sizes)), _NOWHERE, np.int32)  # to the west, and to the east
    cells, touching, distances = np.zeros((3, ending.height))
    for spans, above in handed:
        patch, length = patch_of[spans.patch] - 1, spans.length.astype(float)
        area, row = ruler.areas(spans.row + offsets[patch]), rows.places(patch, spans.row)
        np.add.at(cells, patch, length)
        np.add.at(touching, patch, above.astype(float))
        np.add.at(row_sizes, row, area * length)
        first = cols.places(patch, spans.first)
        np.add.at(col_steps, first, area)
        np.subtract.at(col_steps, first + spans.length, area)
        np.maximum.at(reaches[0], row, -spans.first)
        np.maximum.at(reaches[1], row, spans.last + 1)

    (row, down), (col, across) = rows.halved(row_sizes), cols.halved(col_steps.cumsum())
    centre_y, centre_col = ruler.y_within(row + offsets, down), col + across - 0.5
    for spans, _ in handed:
        patch, length = patch_of[spans.patch] - 1, spans.length
        y = ruler.y(spans.row + offsets[patch])
        other_y = centre_y[patch]
        first = spans.first - centre_col[patch]
        for some in slices(length, _AT_ONCE):
            counts = length[some]
            starts = counts.cumsum() - counts
            across = np.arange(counts.sum()) + (first[some] - starts).repeat(counts)
            apart = ruler.distance(across, y[some].repeat(counts), other_y[some].repeat(counts))
            np.add.at(distances, patch[some], np.add.reduceat(apart, starts))
    return ending.select(
        "region",
        corner_neighbours=2 * touching,
        gyration=np.where(cells == 1, ruler.widths(rows.least + offsets) / 2, distances / cells),
        diameter=_diameters(ruler, rows, reaches, offsets),
    )


def _write_band(
    run: Run, ruler: Ruler, task: tuple[int, Saved[pl.DataFrame], SavedList[Handed]]
) -> None:
    number, saved, handed = task
    ending = saved.load()
    if ending.height:
        run.write("shapes", _measured(ruler, ending, handed), number)
    elif number == 0:
        run.write(
            "shapes", pl.DataFrame(schema=["region", "corner_neighbours", "gyration", "diameter"])
        )


@step(writes=["shapes"])
def shapes(run: Run, layout: Layout) -> None:
    tops = np.array([band.top for band in layout.bands])
    handed = run.map("spans", partial(_hand_on, run, tops), layout.patches)
    tasks = [(number, ending, SavedList[Handed]([])) for number, (ending, _) in enumerate(handed)]
    for _, by_band in handed:
        for number, spans in by_band.items():
            tasks[number][2].saved.append(spans)
    run.map("shapes", partial(_write_band, run, layout.ruler), tasks)
