"""peel: remove the accessible cells of a grid, round by round."""

from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.options import PeelOptions
from gridlake.pipelines import grids
from gridlake.readers.canvas import Grid
from gridlake.readers.grid import read_grid
from gridlake.readers.text import quoted
from gridlake.results import PeelSummary
from gridlake.runner import bands
from gridlake.runner.bands import Band
from gridlake.runner.queries import query
from gridlake.runner.run import Run
from gridlake.runner.steps import Executor, Facts, Pipeline, Step
from gridlake.threads import checkpoint
from gridlake.transforms import peel

_BYTES_PER_CELL = 32
_LEAST_ROWS = 1024  # for a halo that lasts over a hundred rounds


def _rolls_only(value: str) -> str | None:
    if value in ("@", "."):
        return None
    return f"unknown symbol {quoted(value)}; use @ and . or name the occupied value with --occupied"


def _occupied(run: Run[PeelOptions], grid: Grid) -> str:
    return grid.spelling(run.options.occupied or "@")


def _load(run: Run[PeelOptions]) -> Facts:
    options = run.options
    check = _rolls_only if options.occupied is None else None
    grid, form, notes = read_grid(run.source, run.folder, options, run.settings, check=check)
    occupied = _occupied(run, grid)
    if options.occupied is not None and occupied not in grid.values:
        notes.append(f"no cell has the occupied value {quoted(occupied)}")
    rules = {"threshold": options.threshold, "neighbours": options.neighbours}
    grids.keep(run, grid, occupied=occupied, **rules)
    return {"form": form, "notes": notes}


@dataclass(frozen=True)
class Stint:
    """One band's rounds between two exchanges. A halo of k rows keeps k rounds exact."""

    band: Band
    exchange: int
    halo: int | None  # None for the only band, which runs to the end
    part: int
    states: list[tuple[Band, int | None]]  # bands in reach, and the exchange that last ran each


class Tally(NamedTuple):
    before: int
    accessible: int
    removed: int
    remaining: int
    last_round: int
    front: tuple[int, int] | None  # the first and last row that lost a cell in the stint's end


def _standing(run: Run[PeelOptions], grid: Grid, stint: Stint, top: int, bottom: int) -> pl.Series:
    """Rows `top` to `bottom` as they stood at the last exchange, within an empty rim."""
    occupied = _occupied(run, grid)
    code = grid.values.index(occupied) if occupied in grid.values else -1
    filled = np.zeros((bottom - top + 2, grid.width + 2), np.int8)
    for band, exchange in stint.states:
        first, last = max(band.top, top), min(band.bottom, bottom)
        if exchange is None:
            rows = grid.codes(first, last) == code
        else:
            bits = run.fetch(f"standing-{band.number}-{exchange}")
            rows = np.unpackbits(bits[first - band.top : last - band.top], 1, grid.width)
        filled[first - top + 1 : last - top + 1, 1:-1] = rows
    return pl.Series(filled.ravel())


def peel_band(run: Run[PeelOptions], stint: Stint) -> Tally:
    grid: Grid = run.fetch("loaded")
    band, halo, stride = stint.band, stint.halo or 0, grid.width + 2
    top, bottom = max(band.top - halo, 0), min(band.bottom + halo, grid.height)
    filled = _standing(run, grid, stint, top, bottom)
    start, stop = (band.top - top + 1) * stride, (band.bottom - top + 1) * stride
    before = int(filled[start:stop].sum())

    fronts = []
    rule = peel.Rule(run.options.threshold, run.options.neighbours)
    for front in islice(peel.rounds(filled, stride, rule), stint.halo):
        checkpoint()
        fronts.append(front.filter((front >= start) & (front < stop)) if halo else front)
    first_round = stint.exchange * halo + 1
    sizes = [len(front) for front in fronts]
    ending = fronts[-1] if halo and len(fronts) == halo else filled.clear()
    removed = peel.removals(fronts, first_round)
    del fronts

    standing = filled.scatter(removed["cell"], 0)[start:stop]
    if halo:
        rows = standing.to_numpy().reshape(-1, stride)[:, 1:-1]
        run.stash(f"standing-{band.number}-{stint.exchange}", np.packbits(rows, axis=1))
    if removed.height or stint.part == 0:
        run.write("removals", peel.placed(removed, stride, top), stint.part)
    front_rows = (ending.cast(pl.Int64) // stride + (top - 1)).sort()
    return Tally(
        before=before,
        accessible=sum(sizes[:1]) if first_round == 1 else 0,
        removed=removed.height,
        remaining=int(standing.sum()),
        last_round=removed["round"][-1] if removed.height else 0,
        front=(front_rows[0], front_rows[-1]) if len(front_rows) else None,
    )


def _removals(run: Run[PeelOptions], executor: Executor) -> Facts:
    grid: Grid = run.fetch("loaded")
    # A round is one thread's work, so a large grid is shared out although it would fit whole.
    share = max(_LEAST_ROWS, -(-grid.height // run.threads)) * (grid.width + 2)
    cells = _LEAST_ROWS * grid.width if run.settings.dask else max(share, 4 * bands.CACHED_CELLS)
    cut = bands.cut(run, grid.height, grid.width + 2, _BYTES_PER_CELL, cells)
    # An eighth of a band costs little to peel twice; thin bands need more to get anywhere.
    halo = None if len(cut) == 1 else max(cut[0].rows // 8, min(cut[0].rows, 16))
    reach = halo or 0

    last_run: dict[Band, int] = {}
    latest: dict[Band, Tally] = {}
    tallies: list[Tally] = []
    active = cut
    for exchange in count():
        stints: list[Stint] = []
        for band in active:
            near = cut[max(band.number - 1, 0) : band.number + 2]
            states = [(other, last_run.get(other)) for other in near]
            stints.append(Stint(band, exchange, halo, len(tallies) + len(stints), states))
        done = executor.each(run, "removals", peel_band, stints)
        tallies += done
        for band, tally in zip(active, done, strict=True):
            if band in last_run:
                (run.folder / f"standing-{band.number}-{last_run[band]}").unlink()
            last_run[band], latest[band] = exchange, tally
        # A front moves a row a round at most, so the bands out of its reach stay quiet.
        woken = {
            other
            for band, tally in zip(active, done, strict=True)
            for other in cut[max(band.number - 1, 0) : band.number + 2]
            if tally.front
            and other.top <= tally.front[1] + reach
            and other.bottom > tally.front[0] - reach
        }
        if not (active := sorted(woken)):
            break
    run.write_row(
        "summary",
        occupied=sum(tally.before for tally in tallies[: len(cut)]),
        accessible=sum(tally.accessible for tally in tallies),
        removed=sum(tally.removed for tally in tallies),
        remaining=sum(tally.remaining for tally in latest.values()),
        rounds=max(tally.last_round for tally in tallies),
    )
    return {"work": {"bands": len(cut), "exchanges": exchange + 1, "stints": len(tallies)}}


PIPELINE = Pipeline(
    name="peel",
    options=PeelOptions,
    summary=PeelSummary,
    answers=("accessible", "removed"),
    load=_load,
    steps={
        "sql": (grids.CELLS, query("removals"), query("summary")),
        "polars": (grids.CELLS, Step("removals", _removals)),
    },
)
