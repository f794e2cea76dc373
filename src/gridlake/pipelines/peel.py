"""peel: remove the accessible cells of a grid, round by round."""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridlake.lake.scratch import Saved
from gridlake.options.pipelines import PeelOptions
from gridlake.pipelines import grids
from gridlake.readers.builder import Grid
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import BLOCK
from gridlake.results import PeelSummary
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.pipeline import ManifestUpdate, Pipeline
from gridlake.runner.run import Run
from gridlake.terminal import quoted
from gridlake.threads import checkpoint
from gridlake.transforms import halos, peel
from gridlake.transforms.bands import Band
from gridlake.transforms.dense import Array
from gridlake.transforms.halos import Window
from gridlake.transforms.peel import Rule

PIPELINE = Pipeline("peel", PeelOptions, PeelSummary, answers=("accessible", "removed"))

_BYTES_PER_CELL = 56  # when every cell is removed
_LEAST_ROWS = 1024  # for a halo of 64 rounds, by which most cells have gone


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
    reading.notes += bands.check_budget(run, grid.height, grid.width, _BYTES_PER_CELL, least_rows=5)
    grids.write_parameters(
        run, grid, occupied=occupied, threshold=options.threshold, neighbours=options.neighbours
    )
    return grid, ManifestUpdate(form=reading.form, notes=reading.notes)


PIPELINE.step(writes=["cells"])(grids.cells)


class BandResult(NamedTuple):
    occupied: int
    accessible: int
    removed: int
    remaining: int
    last_round: int
    handed_over: Saved[tuple[Array, Array]] | None  # its counts and its front
    goes_on: bool


def _peel_band(run: Run[PeelOptions], grid: Grid, window: Window) -> BandResult:
    value = _occupied(run, grid)
    code = grid.values.index(value) if value in grid.values else -1
    rule = Rule(run.options.threshold, run.options.neighbours)
    occupied, removed, spare, front = halos.peel_window(
        window, grid.codes(window.top, window.bottom) == code, rule, checkpoint
    )
    if removed.cells or window.band.number == 0:  # a table has at least one part
        run.write("removals", removed.columns(grid.width + 2), window.band.number)
    return BandResult(
        occupied=occupied,
        accessible=sum(removed.sizes[:1]),
        removed=len(removed.cells),
        remaining=peel.standing(spare),
        last_round=removed.last_round,
        handed_over=run.save((spare, front)) if window.halo else None,
        goes_on=len(front) > 0,
    )


def _gathered(results: list[BandResult], stride: int, path: Path) -> tuple[Array, Array]:
    """The whole grid's counts and front.

    The counts are a mapped file, so only the pages near the front need to stay in memory.
    """
    rim, fronts = np.full(stride, -1, np.int8), []
    with path.open("wb") as file:
        file.write(rim.data)
        for result in results:
            assert result.handed_over
            spare, front = result.handed_over.load()
            file.write(spare.data)
            fronts.append(front)
        file.write(rim.data)
    return np.asarray(np.memmap(path, np.int8, "r+")), np.concatenate(fronts)


def _standing_in(path: Path) -> int:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, BLOCK), b"")
        return sum(peel.standing(np.frombuffer(block, np.int8)) for block in blocks)


def _bands(run: Run[PeelOptions], grid: Grid) -> list[Band]:
    rows = _LEAST_ROWS
    if not run.settings.dask:
        # A round is one thread's work, so a large grid is shared out although it would fit whole.
        rows = max(rows, math.ceil(grid.height / run.threads))
    cells = max(rows * (grid.width + 2), 4 * bands.CACHED_CELLS)
    return bands.cut(run, grid.height, grid.width + 2, _BYTES_PER_CELL, cells)


@PIPELINE.twin(reads=["cells", "parameters"], writes=["removals", "summary"])
def removals(run: Run[PeelOptions], executor: Executor, grid: Grid) -> ManifestUpdate:
    """Peel the first rounds band by band, and the rest as one. See transforms/halos.py."""
    cut, stride = _bands(run, grid), grid.width + 2
    halo = halos.halo_rows(cut)
    windows = [Window(band, halo, grid.height) for band in cut]
    results = executor.each(run, "removals", partial(_peel_band, run, grid), windows)
    occupied = sum(each.occupied for each in results)
    removed = sum(each.removed for each in results)
    remaining = sum(each.remaining for each in results)
    rounds = max(each.last_round for each in results)
    has_tail = any(each.goes_on for each in results)
    if halo and has_tail:
        spare, front = _gathered(results, stride, run.folder / "spare")
        fronts = peel.rounds(spare, front, stride, run.options.neighbours)
        lots = halos.tail(fronts, halo, cut[0].rows * stride // 2, checkpoint)
        for part, lot in enumerate(lots, len(cut)):
            run.write("removals", lot.columns(stride), part)
            removed, rounds = removed + len(lot.cells), lot.last_round
        remaining = _standing_in(run.folder / "spare")
    run.write_row(
        "summary",
        occupied=occupied,
        accessible=sum(each.accessible for each in results),
        removed=removed,
        remaining=remaining,
        rounds=rounds,
    )
    # `exchanges` and `stints` are the manifest's released names for the phases and their tasks.
    work = {"bands": len(cut), "exchanges": 1 + has_tail, "stints": len(cut) + has_tail}
    return ManifestUpdate(work=work)
