"""bingo: settle every board over the draw order."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gridlake.errors import InputError
from gridlake.lake.scratch import Saved
from gridlake.options.pipelines import BingoOptions
from gridlake.options.settings import Limits
from gridlake.readers.bingo import Game, read_game
from gridlake.readers.masks import read_masks
from gridlake.results import BingoSummary
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.pipeline import ManifestUpdate, Pipeline
from gridlake.runner.run import Run
from gridlake.transforms import bingo, dense
from gridlake.transforms.bands import Band
from gridlake.transforms.dense import Array

_BYTES_PER_CELL = 80


def _parameters(options: BingoOptions) -> dict[str, Any]:
    """With the shapes in place of their file, so that editing it changes the result."""
    shapes = [] if options.masks is None else read_masks(Path(options.masks), Limits())
    return {**asdict(options), "masks": shapes}


PIPELINE = Pipeline(
    "bingo",
    BingoOptions,
    BingoSummary,
    answers=("first_score", "last_score"),
    parameters=_parameters,
)


@dataclass(frozen=True)
class Lines:
    """Each line that can win: its places on a board in reading order, by its name."""

    places: dict[str, list[int]]


def _lines(run: Run[BingoOptions], height: int, width: int) -> Iterator[tuple[str, list[int]]]:
    places = np.arange(height * width).reshape(height, width)
    win = run.options.win
    if "rows" in win:
        yield from ((f"row {at}", row) for at, row in enumerate(places.tolist()))
    if "columns" in win:
        yield from ((f"column {at}", column) for at, column in enumerate(places.T.tolist()))
    if "diagonals" in win:
        if height != width:
            raise InputError(f"boards of {height} x {width} have no diagonals")
        yield "diagonal down", places.diagonal().tolist()
        yield "diagonal up", places[::-1].diagonal().tolist()
    if "corners" in win:
        yield "corners", np.unique(places[np.ix_([0, -1], [0, -1])]).tolist()
    if "full" in win:
        yield "full", places.ravel().tolist()
    for number, shape in enumerate(run.request.parameters["masks"], 1):
        if (len(shape), len(shape[0])) != (height, width):
            size = f"{len(shape)} x {len(shape[0])}"
            raise InputError(f"mask {number} is {size}, but the boards are {height} x {width}")
        yield f"mask {number}", [at for at, cell in enumerate("".join(shape)) if cell == "X"]


def _patterns(lines: dict[str, list[int]], width: int) -> bingo.Columns:
    order = pl.Series(np.arange(len(lines)).repeat([len(line) for line in lines.values()]))
    row, col = map(pl.Series, np.divmod([at for line in lines.values() for at in line], width))
    line = dense.as_text(order, list(lines))
    return {"line": line, "line_order": order + 1, "row": row, "col": col}


@PIPELINE.step(writes=["parameters", "draws", "patterns"])
def load(run: Run[BingoOptions]) -> tuple[Game, Lines, ManifestUpdate]:
    reading = run.source.reading(run.settings)
    game, form, notes = read_game(reading, run.folder, run.options), reading.form, reading.notes
    lines = dict(_lines(run, game.height, game.width))
    if run.options.need > len(lines):
        notes.append(f"no board can win: it needs {run.options.need} lines and has {len(lines)}")
    notes += bands.check_budget(run, game.boards, _board_size(run, game), _BYTES_PER_CELL)
    shape = {"boards": game.boards, "height": game.height, "width": game.width}
    run.write_row("parameters", need=run.options.need, **shape)
    run.write("draws", {"turn": dense.indices(len(game.draws)) + 1, "value": pl.Series(game.draws)})
    run.write("patterns", _patterns(lines, game.width))
    form["board"] = [game.height, game.width]
    return game, Lines(lines), ManifestUpdate(form=form, notes=notes)


def _board_size(run: Run[BingoOptions], game: Game) -> int:
    """In cells. Ten of the masks that a board needs take as much memory as a cell."""
    held = min(run.options.need, len(run.request.parameters["masks"]))
    return game.height * game.width + held // 10


def _batches(run: Run[BingoOptions], game: Game) -> list[Band]:
    return bands.cut(
        run, game.boards, _board_size(run, game), _BYTES_PER_CELL, 2 * bands.CACHED_CELLS
    )


def _write_cells(run: Run[BingoOptions], game: Game, batch: Band) -> None:
    values = pl.Series(game.values(batch.top, batch.bottom))
    run.write("cells", bingo.cells(values, batch.top + 1, game.height, game.width), batch.number)


@PIPELINE.step(writes=["cells"])
def cells(run: Run[BingoOptions], executor: Executor, game: Game) -> ManifestUpdate:
    batches = _batches(run, game)
    executor.each(run, "cells", partial(_write_cells, run, game), batches)
    return ManifestUpdate(work={"bands": len(batches)})


def _settle(
    run: Run[BingoOptions], game: Game, lines: Lines, batch: Band
) -> tuple[Saved[bingo.Columns], tuple[Array, Array]]:
    """A batch's settled boards, and its count of winners by turn."""
    values, size = game.values(batch.top, batch.bottom), game.height * game.width
    settled = bingo.settle(values, size, game.draws, list(lines.places.values()), run.options.need)
    return run.save(settled), bingo.winners_by_turn(settled)


def _write_wins(
    run: Run[BingoOptions], lines: Lines, task: tuple[Band, Saved[bingo.Columns], bingo.Standing]
) -> None:
    batch, settled, standing = task
    ranked = bingo.ranked(settled.load(), standing, batch.top + 1)
    line = dense.as_text(ranked["line"], list(lines.places))
    run.write("wins", {**ranked, "line": line}, batch.number)


@PIPELINE.twin(reads=["cells", "draws", "parameters", "patterns"], writes=["wins"])
def wins(run: Run[BingoOptions], executor: Executor, game: Game, lines: Lines) -> None:
    """Settle each batch of boards alone, and then rank the winners across the batches."""
    batches = _batches(run, game)
    results = executor.each(run, "settle", partial(_settle, run, game, lines), batches)
    settled, winners = zip(*results, strict=True)
    tasks = list(zip(batches, settled, bingo.standings(winners), strict=True))
    executor.each(run, "wins", partial(_write_wins, run, lines), tasks)
