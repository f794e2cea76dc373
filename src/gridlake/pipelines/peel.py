"""peel: remove the accessible cells of a grid, round by round."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake.options.pipelines import PeelOptions
from gridlake.pipelines import grids
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.results import PeelSummary
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.pipeline import ManifestUpdate, Pipeline
from gridlake.runner.run import Run
from gridlake.runner.scratch import Saved
from gridlake.terminal import quoted
from gridlake.threads import checkpoint
from gridlake.transforms import halos
from gridlake.transforms.bands import Band
from gridlake.transforms.halos import BandCounts, Window
from gridlake.transforms.peel import Rule

PIPELINE = Pipeline("peel", PeelOptions, PeelSummary, answers=("accessible", "removed"))

_BYTES_PER_CELL = 32
_LEAST_ROWS = 1024  # for a halo that lasts over a hundred rounds

Standing = Saved[NDArray[np.uint8]]
"""A band's cells that stood at an exchange, as bits."""


def _rolls_only(value: str) -> str | None:
    if value in ("@", "."):
        return None
    return f"unknown symbol {quoted(value)}; use @ and . or name the occupied value with --occupied"


def _occupied(run: Run[PeelOptions], grid: Grid) -> str:
    return grid.spelling(run.options.occupied or "@")


@PIPELINE.step(writes=["parameters"])
def load(run: Run[PeelOptions]) -> tuple[Grid, ManifestUpdate]:
    options = run.options
    check = _rolls_only if options.occupied is None else None
    reading = run.source.reading(run.settings)
    grid = read_grid(reading, run.folder, options, check=check)
    occupied = _occupied(run, grid)
    if options.occupied is not None and occupied not in grid.values:
        reading.notes.append(f"no cell has the occupied value {quoted(occupied)}")
    grids.write_parameters(
        run, grid, occupied=occupied, threshold=options.threshold, neighbours=options.neighbours
    )
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


PIPELINE.step(writes=["cells"])(grids.cells)


@dataclass(frozen=True)
class BandTask:
    window: Window
    part: int  # of the table `removals`
    sources: dict[Band, Standing | None]  # the bands that it overlaps; None if as they were read


def _standing_rows(run: Run[PeelOptions], grid: Grid, task: BandTask) -> Iterator[NDArray[Any]]:
    occupied = _occupied(run, grid)
    code = grid.values.index(occupied) if occupied in grid.values else -1
    for band, standing in task.sources.items():
        top, bottom = task.window.overlap(band)
        if standing is None:
            yield grid.codes(top, bottom) == code
        else:
            bits = standing.load()[top - band.top : bottom - band.top]
            yield np.unpackbits(bits, axis=1, count=grid.width)


def _peel_band(
    run: Run[PeelOptions], grid: Grid, task: BandTask
) -> tuple[BandCounts, Standing | None]:
    rule = Rule(run.options.threshold, run.options.neighbours)
    peeled = halos.peel_window(task.window, _standing_rows(run, grid, task), rule, checkpoint)
    if peeled.counts.removed or task.part == 0:  # a table has at least one part
        run.write("removals", peeled.removals, task.part)
    standing = run.save(np.packbits(peeled.standing, axis=1)) if task.window.halo else None
    return peeled.counts, standing


def _bands(run: Run[PeelOptions], grid: Grid) -> list[Band]:
    if run.settings.dask:
        cells = _LEAST_ROWS * grid.width
    else:
        # A round is one thread's work, so a large grid is shared out although it would fit whole.
        rows = max(_LEAST_ROWS, math.ceil(grid.height / run.threads))
        cells = max(rows * (grid.width + 2), 4 * bands.CACHED_CELLS)
    return bands.cut(run, grid.height, grid.width + 2, _BYTES_PER_CELL, cells)


@PIPELINE.twin(reads=["cells", "parameters"], writes=["removals", "summary"])
def removals(run: Run[PeelOptions], executor: Executor, grid: Grid) -> ManifestUpdate:
    """Peel the active bands and exchange their rows, until none is. See transforms/halos.py."""
    cut = _bands(run, grid)
    halo = halos.halo_rows(cut)
    standing: dict[Band, Standing | None] = dict.fromkeys(cut)
    remaining: dict[Band, int] = {}
    history: list[BandCounts] = []
    active, exchanges = cut, 0
    while active:
        tasks = [
            BandTask(
                Window(band, halo, exchanges, grid.height, grid.width),
                part,
                {other: standing[other] for other in halos.with_neighbours(cut, band)},
            )
            for part, band in enumerate(active, len(history))
        ]
        results = executor.each(run, "removals", partial(_peel_band, run, grid), tasks)
        latest = {}
        for band, (counts, now_standing) in zip(active, results, strict=True):
            if outdated := standing[band]:
                outdated.discard()
            standing[band], remaining[band], latest[band] = now_standing, counts.remaining, counts
        history += latest.values()
        active, exchanges = halos.still_active(cut, halo, latest), exchanges + 1
    run.write_row(
        "summary",
        occupied=sum(counts.before for counts in history[: len(cut)]),
        accessible=sum(counts.accessible for counts in history),
        removed=sum(counts.removed for counts in history),
        remaining=sum(remaining.values()),
        rounds=max(counts.last_round for counts in history),
    )
    # `stints` is the manifest's released name for the number of band tasks.
    return ManifestUpdate(work={"bands": len(cut), "exchanges": exchanges, "stints": len(history)})
