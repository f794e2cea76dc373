"""The twin of peel/removals.sql: peeling in bands, with the same rounds as in a whole grid.

In one round a removal can only affect the next row. So a band that also sees k rows of each
neighbour, its *halo*, gets its own rows right for k rounds, while errors creep inwards from the
halo's outer edge.

    ........   halo: k rows of the band above, peeled here too and then thrown away
    @@@.@@@@   the band's own rows
    ........   halo: k rows of the band below

Most cells go in those first rounds. At round k each band hands over its counts and its front, and
the *tail* of the peel goes on over the whole grid, where a round costs only its front.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.threads import checkpoint
from gridlake.engine.bands import CACHED_CELLS, Band
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import ManifestUpdate, step
from gridlake.readers.builder import Grid
from gridlake.readers.reading import BLOCK
from gridlake.spec.options import PeelOptions
from gridlake.transforms.peel import fronts
from gridlake.transforms.peel.fronts import Removed, Rule

BYTES_PER_CELL = 56  # when every cell is removed
_LEAST_ROWS = 1024  # for a halo of 64 rounds, by which most cells have gone


@dataclass(frozen=True)
class BandWithHalo:
    """A band with its halo."""

    band: Band
    halo: int | None  # None for the only band, which runs to the end
    height: int  # of the grid

    @property
    def top(self) -> int:
        return max(self.band.top - (self.halo or 0), 0)

    @property
    def bottom(self) -> int:
        return min(self.band.bottom + (self.halo or 0), self.height)


class Peeled(NamedTuple):
    """A band's own cells. Their indices are those of the whole grid."""

    occupied: int
    removed: Removed
    spare: Array
    front: Array  # that of the tail's first round


def _peel_window(window: BandWithHalo, occupied: Array, rule: Rule) -> Peeled:
    """Peel the window's rows for as long as the band's own are right."""
    stride = occupied.shape[1] + 2
    first, last = window.band.top - window.top, window.band.bottom - window.top
    ends = np.array([first + 1, last + 1]) * stride
    spare, first_front = fronts.start(occupied, rule)
    removed, handed_over = Removed(1), first_front[:0]
    for number, front in enumerate(fronts.rounds(spare, first_front, stride, rule.neighbours), 1):
        checkpoint()
        if window.halo:
            start, stop = front.searchsorted(ends)
            front = front[start:stop] + window.top * stride
        if number == window.halo:
            handed_over = front
            break
        removed.add(front)
    count = int(np.count_nonzero(occupied[first:last]))
    return Peeled(count, removed, spare[ends[0] : ends[1]], handed_over)


class BandResult(NamedTuple):
    occupied: int
    accessible: int
    removed: int
    remaining: int
    last_round: int
    handed_over: Saved[tuple[Array, Array]] | None  # its counts and its front
    goes_on: bool


def _peel_band(run: Run, options: PeelOptions, grid: Grid, window: BandWithHalo) -> BandResult:
    value = run.tables.parameters["occupied"]
    code = grid.values.index(value) if value in grid.values else -1
    occupied, removed, spare, front = _peel_window(
        window,
        grid.codes(window.top, window.bottom) == code,
        Rule(options.threshold, options.neighbours),
    )
    if removed.cells or window.band.number == 0:  # a table has at least one part
        run.write("removals", removed.columns(grid.width + 2), window.band.number)
    return BandResult(
        occupied=occupied,
        accessible=sum(removed.sizes[:1]),
        removed=len(removed.cells),
        remaining=fronts.standing(spare),
        last_round=removed.last_round,
        handed_over=run.save((spare, front)) if window.halo else None,
        goes_on=len(front) > 0,
    )


def _gathered(results: list[BandResult], stride: int, path: Path) -> tuple[Array, Array]:
    """The whole grid's counts and front.

    The counts are a mapped file, so only the pages near the front need to stay in memory.
    """
    rim, band_fronts = np.full(stride, -1, np.int8), []
    with path.open("wb") as file:
        file.write(rim.data)
        for result in results:
            assert result.handed_over
            spare, front = result.handed_over.load()
            file.write(spare.data)
            band_fronts.append(front)
        file.write(rim.data)
    return np.asarray(np.memmap(path, np.int8, "r+")), np.concatenate(band_fronts)


def _standing_in(path: Path) -> int:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, BLOCK), b"")
        return sum(fronts.standing(np.frombuffer(block, np.int8)) for block in blocks)


def _tail(rounds: Iterator[Array], first_round: int, cells: int) -> Iterator[Removed]:
    """The later rounds, in parts of about so many cells."""
    removed = Removed(first_round)
    for front in rounds:
        checkpoint()
        if len(removed.cells) >= cells:
            yield removed
            removed = Removed(removed.last_round + 1)
        removed.add(front)
    yield removed


def _bands(run: Run, grid: Grid) -> list[Band]:
    rows = _LEAST_ROWS
    if not run.settings.dask:
        # A round is one thread's work, so a large grid is shared out although it would fit whole.
        rows = max(rows, math.ceil(grid.height / run.threads))
    cells = max(rows * (grid.width + 2), 4 * CACHED_CELLS)
    return run.bands(grid.height, grid.width + 2, BYTES_PER_CELL, cells)


@step(reads=["cells", "parameters"], writes=["removals", "summary"])
def removals(run: Run, options: PeelOptions, grid: Grid) -> ManifestUpdate:
    """Peel the first rounds band by band, and the rest as one."""
    bands, stride = _bands(run, grid), grid.width + 2
    # A sixteenth of a band costs little to peel twice. With two rows, a halo does round 1.
    halo = max(bands[0].rows // 16, 2) if len(bands) > 1 else None
    windows = [BandWithHalo(band, halo, grid.height) for band in bands]
    results = run.map("removals", partial(_peel_band, run, options, grid), windows)
    occupied = sum(result.occupied for result in results)
    removed = sum(result.removed for result in results)
    remaining = sum(result.remaining for result in results)
    rounds = max(result.last_round for result in results)
    has_tail = any(result.goes_on for result in results)
    if halo and has_tail:
        spare, front = _gathered(results, stride, run.folder / "spare")
        later = fronts.rounds(spare, front, stride, options.neighbours)
        for part, gone in enumerate(_tail(later, halo, bands[0].rows * stride // 2), len(bands)):
            run.write("removals", gone.columns(stride), part)
            removed, rounds = removed + len(gone.cells), gone.last_round
        remaining = _standing_in(run.folder / "spare")
    run.write_row(
        "summary",
        occupied=occupied,
        accessible=sum(result.accessible for result in results),
        removed=removed,
        remaining=remaining,
        rounds=rounds,
    )
    # `exchanges` and `stints` are the manifest's released names for the phases and their tasks.
    tails = 1 if has_tail else 0
    work = {"bands": len(bands), "exchanges": 1 + tails, "stints": len(bands) + tails}
    return ManifestUpdate(work=work)
