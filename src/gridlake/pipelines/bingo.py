"""bingo: settle every board over the draw order."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gridlake.errors import InputError
from gridlake.options import BingoOptions
from gridlake.readers.bingo import Game, read_game
from gridlake.results import BingoSummary
from gridlake.runner import bands
from gridlake.runner.bands import Band
from gridlake.runner.queries import from_query, query
from gridlake.runner.run import Run
from gridlake.runner.steps import Executor, Facts, Pipeline, Step
from gridlake.transforms import bingo, dense

_BYTES_PER_CELL = 80
_MOST_COLUMNS = 1024  # the twin takes a column for each place on a board


def _lines(run: Run[BingoOptions], height: int, width: int) -> Iterator[tuple[str, list[int]]]:
    """Each line that can win: its name, and its places on a board in reading order."""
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
    for number, shape in enumerate(run.parameters["masks"], 1):
        if (len(shape), len(shape[0])) != (height, width):
            size = f"{len(shape)} x {len(shape[0])}"
            raise InputError(f"mask {number} is {size}, but the boards are {height} x {width}")
        yield f"mask {number}", [at for at, cell in enumerate("".join(shape)) if cell == "X"]


def _load(run: Run[BingoOptions]) -> Facts:
    game, form, notes = read_game(run.source, run.folder, run.options.input_format, run.settings)
    lines = dict(_lines(run, game.height, game.width))
    if run.options.need > len(lines):
        notes.append(f"no board can win: it needs {run.options.need} lines and has {len(lines)}")
    run.stash("loaded", (game, lines))
    shape = {"boards": game.boards, "height": game.height, "width": game.width}
    run.write_row("parameters", need=run.options.need, **shape)
    run.write("draws", pl.DataFrame({"value": game.draws}).with_row_index("turn", 1))
    patterns = pl.DataFrame({"line": list(lines), "place": list(lines.values())})
    patterns = patterns.with_row_index("line_order", 1).explode("place")
    place = patterns["place"]
    run.write("patterns", patterns.with_columns(row=place // game.width, col=place % game.width))
    return {"form": {**form, "board": [game.height, game.width]}, "notes": notes}


def _batches(run: Run[BingoOptions], game: Game) -> list[Band]:
    size = game.height * game.width
    return bands.cut(run, game.boards, size, _BYTES_PER_CELL, 2 * bands.CACHED_CELLS)


def write_cells(run: Run[BingoOptions], batch: Band) -> None:
    game, _ = run.fetch("loaded")
    values = pl.Series(game.values(batch.top, batch.bottom))
    run.write("cells", bingo.cells(values, batch.top + 1, game.height, game.width), batch.number)


def _cells(run: Run[BingoOptions], executor: Executor) -> Facts:
    batches = _batches(run, run.fetch("loaded")[0])
    executor.each(run, "cells", write_cells, batches)
    return {"work": {"bands": len(batches)}}


def settle_batch(run: Run[BingoOptions], batch: Band) -> pl.DataFrame:
    game, lines = run.fetch("loaded")
    values, draws = pl.Series(game.values(batch.top, batch.bottom)), pl.Series(game.draws)
    size = game.height * game.width
    settled = bingo.settle(values, size, draws, list(lines.values()), run.options.need)
    run.stash(f"settled-{batch.number}", settled)
    return bingo.winners_by_turn(settled)


def write_wins(run: Run[BingoOptions], order: tuple[Band, pl.DataFrame]) -> None:
    (batch, standing), (_, lines) = order, run.fetch("loaded")
    wins = bingo.ranked(run.fetch(f"settled-{batch.number}"), standing, batch.top + 1)
    line = dense.as_text(wins["line"], pl.Series(list(lines)))
    run.write("wins", wins.with_columns(line=line), batch.number)


def _wins(run: Run[BingoOptions], executor: Executor) -> None:
    game, _ = run.fetch("loaded")
    if game.height * game.width > _MOST_COLUMNS:
        from_query("wins", run, executor)
        return
    batches = _batches(run, game)
    standings = bingo.standings(executor.each(run, "settle", settle_batch, batches))
    executor.each(run, "wins", write_wins, list(zip(batches, standings, strict=True)))


PIPELINE = Pipeline(
    name="bingo",
    options=BingoOptions,
    summary=BingoSummary,
    answers=("first_score", "last_score"),
    load=_load,
    steps={
        "sql": (Step("cells", _cells), query("wins"), query("summary")),
        "polars": (Step("cells", _cells), Step("wins", _wins), query("summary")),
    },
)
