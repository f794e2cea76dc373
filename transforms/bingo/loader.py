"""bingo: settle every board over the draw order."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gridlake.base import dense
from gridlake.base.disk import checksum
from gridlake.base.errors import InputBusyError, InputError
from gridlake.base.text import quoted
from gridlake.engine.bands import Band, check_budget
from gridlake.engine.job import Job, Loader
from gridlake.engine.kept_inputs import KeptSource
from gridlake.engine.results import BingoSummary, Result
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.engine.steps import ManifestUpdate, step, steps_in
from gridlake.engine.stored_tables import StoredTables
from gridlake.readers.reading import Reading, Spool, faults_in
from gridlake.readers.text import Line, chunks, ragged
from gridlake.spec.options import BingoOptions, Limits
from gridlake.transforms.bingo.games import BLANK, FREE, Game, read_cards, read_draws, read_game
from gridlake.transforms.bingo.wins import BYTES_PER_CELL, Columns, Rules

_BETWEEN_CELLS = str.maketrans("", "", ' \t,;"')
_MOST_TIES = 10


def _shape(lines: list[Line]) -> list[str]:
    rows = [line.text.translate(_BETWEEN_CELLS).upper() for line in lines]
    for line, row in zip(lines, rows, strict=True):
        for column, char in enumerate(line.text, 1):
            if char.translate(_BETWEEN_CELLS) not in "Xx.":
                raise InputError(f"{quoted(char)} is not X or .", line.number, column)
        if len(row) != len(rows[0]):
            raise ragged(len(row), len(rows[0]), line.number, 1)
    if "X" not in "".join(rows):
        raise InputError("the shape has no X", lines[0].number, 1)
    return rows


def read_masks(path: Path, limits: Limits) -> list[list[str]]:
    groups: list[list[Line]] = [[]]
    with faults_in(path):
        for chunk in chunks(Reading(path, limits), None):
            for line in chunk.lines():
                cells = line.text.translate(_BETWEEN_CELLS)
                if cells and not line.text.lstrip().startswith(("# ", "```")):
                    groups[-1].append(line)
                elif groups[-1]:
                    groups.append([])
        if not groups[0]:
            raise InputError("the file holds no shape", 1, 1)
        return [_shape(group) for group in groups if group]


def _hash_of_cards(cards: str) -> str:
    with faults_in(cards):
        return checksum(Path(cards).expanduser())


def _parameters(options: BingoOptions) -> dict[str, Any]:
    """With what two files hold in place of their names, so that editing one changes the result."""
    shapes = [] if options.masks is None else read_masks(Path(options.masks), Limits())
    return {
        **asdict(options),
        "masks": shapes,
        "cards": options.cards and _hash_of_cards(options.cards),
    }


def _lines(
    win: Sequence[str], masks: list[list[str]], height: int, width: int
) -> Iterator[tuple[str, list[int]]]:
    places = np.arange(height * width).reshape(height, width)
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
    for number, shape in enumerate(masks, 1):
        if (len(shape), len(shape[0])) != (height, width):
            size = f"{len(shape)} x {len(shape[0])}"
            raise InputError(f"mask {number} is {size}, but the boards are {height} x {width}")
        yield f"mask {number}", [at for at, cell in enumerate("".join(shape)) if cell == "X"]


def _patterns(lines: dict[str, list[int]], width: int) -> Columns:
    order = pl.Series(np.arange(len(lines)).repeat([len(line) for line in lines.values()]))
    row, col = map(pl.Series, np.divmod([at for line in lines.values() for at in line], width))
    line = dense.as_text(order, list(lines))
    return {"line": line, "line_order": order + 1, "row": row, "col": col}


def _kept_game(run: Run, tables: StoredTables) -> Game:
    """The game as an earlier run has stored it."""
    boards, (height, width) = tables.parameters["boards"], tables.shape
    spool = Spool(run.folder / "boards", run.settings)
    no_number = pl.col("kind").replace_strict({"free": FREE, "blank": BLANK}, default=None)
    for band in run.bands(boards, height * width, BYTES_PER_CELL):
        cells = tables.between("cells", "board", band.top + 1, band.bottom)
        values = cells.sort("board", "row", "col").select(pl.coalesce("value", no_number))
        spool.append(values.collect().to_numpy().reshape(-1, width))
    draws = tables.scan("draws").sort("turn").collect()["value"].to_numpy()
    return Game(draws, spool, height)


def _game(run: Run, job: Job, options: BingoOptions, source: Source, reading: Reading) -> Game:
    if isinstance(source, KeptSource):
        return _kept_game(run, source.tables)
    if options.cards is None:
        return read_game(reading, run.folder, options)
    if source.content_hash == job.parameters["cards"]:
        raise InputError("this is the file of --cards, and holds no draws")
    draws = read_draws(reading, options)
    cards = Reading(Path(options.cards).expanduser(), run.settings)
    try:
        game = read_cards(cards, draws, run.folder, options)
    except InputError as error:
        error.file = options.cards
        raise InputError(f"--cards {error}") from error
    if _hash_of_cards(options.cards) != job.parameters["cards"]:
        raise InputBusyError("the file of cards changed while it was being read")
    reading.form["format"] = cards.form["format"]
    reading.notes += [f"--cards: {note}" for note in cards.notes]
    return game


@step(writes=["parameters", "draws", "patterns"])
def load(
    run: Run, job: Job, options: BingoOptions, source: Source
) -> tuple[Game, Rules, ManifestUpdate]:
    reading = source.reading(run.settings)
    game, form, notes = _game(run, job, options, source, reading), reading.form, reading.notes
    lines = dict(_lines(options.win, job.parameters["masks"], game.height, game.width))
    if options.need > len(lines):
        notes.append(f"no board can win: it needs {options.need} lines and has {len(lines)}")
    rules = Rules(lines, options.need)
    notes += check_budget(run.settings.memory, game.boards, rules.board_size(game), BYTES_PER_CELL)
    shape = {"boards": game.boards, "height": game.height, "width": game.width}
    run.write_row("parameters", need=options.need, **shape)
    run.write("draws", {"turn": dense.indices(len(game.draws)) + 1, "value": pl.Series(game.draws)})
    run.write("patterns", _patterns(lines, game.width))
    form["board"] = [game.height, game.width]
    return game, rules, ManifestUpdate(form=form, notes=notes)


def _write_cells(run: Run, game: Game, band: Band) -> None:
    values = pl.Series(game.values(band.top, band.bottom))
    is_number = values >= 0
    if is_number.all():
        kind = dense.repeated("number", len(values))
    else:
        kind = dense.as_text((-values).clip(0), ["number", "free", "blank"])
        values = values.set(~is_number, None)
    board = np.arange(band.top + 1, band.bottom + 1).repeat(game.height * game.width)
    on_a_board = dense.positions(0, game.height, game.width)
    places = {name: pl.Series(np.tile(at, band.rows)) for name, at in on_a_board.items()}
    columns = {"board": pl.Series(board), **places, "value": values, "kind": kind}
    run.write("cells", columns, band.number)


@step(writes=["cells"])
def cells(run: Run, game: Game) -> ManifestUpdate:
    bands = run.bands(game.boards, game.height * game.width, BYTES_PER_CELL)
    run.map("cells", partial(_write_cells, run, game), bands)
    return ManifestUpdate(work={"bands": len(bands)})


def _winners(result: Result[Any]) -> list[str]:
    """Name the boards that share the first win, and the last."""
    if not result.summary["winners"]:
        return ["no board wins"]
    wins, lines = result.table("wins"), []
    for which, turn in (("first", pl.col("turn").min()), ("last", pl.col("turn").max())):
        tied = wins.filter(pl.col("turn") == turn).sort("board").collect()
        shown = tied.head(_MOST_TIES).select("board", "line", "score").rows()
        named = [f"{board} ({line}, score {score})" for board, line, score in shown]
        if len(tied) > _MOST_TIES:
            named.append(f"and {len(tied) - _MOST_TIES:,} more in bingo.wins")
        boards = f"{len(tied)} boards tie:" if len(tied) > 1 else "board"
        when = f"turn {tied['turn'][0]}, number {tied['number'][0]}"
        lines.append(f"{which} to win, on {when}: {boards} {', '.join(named)}")
    return lines


LOADER = Loader(
    BingoOptions,
    BingoSummary,
    steps_in(__name__),
    _parameters,
    answers=("first_score", "last_score"),
    remarks=_winners,
)
