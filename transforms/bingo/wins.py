"""The twin of bingo/wins.sql: settling a band of boards with an array for each place.

No game is played draw by draw. Each cell is looked up to find the turn that marks it. A line is
complete on the latest turn of its cells, and a board wins on the earliest turn of its lines, or
on the n-th earliest if it needs n. The cells with a later turn than that are the unmarked ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.base.dense import Array, as_text
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.engine.steps import step
from gridlake.transforms.bingo.games import Game
from gridlake.transforms.bingo.lines import find_completing_turns
from gridlake.transforms.bingo.marks import NEVER, marking_turns

BYTES_PER_CELL = 80

Columns = dict[str, pl.Series]


@dataclass(frozen=True)
class Rules:
    lines: dict[str, list[int]]  # each line's places on a board in reading order, by its name
    need: int

    def board_size(self, game: Game) -> int:
        """A board's size in memory, in cells. Ten of the lines that it needs count as a cell."""
        return game.height * game.width + min(self.need, len(self.lines)) // 10


def _winning_lines(turn_at: Array, lines: Sequence[Sequence[int]], need: int) -> Array:
    """Each board's turn times the number of lines, plus the line: one integer orders them."""
    boards = turn_at.shape[1]
    earliest = np.full((min(need, len(lines) + 1), boards), NEVER * len(lines))
    # These are used again for each line, since a new array is slow under a small budget.
    turn, (new, later) = np.empty(boards, np.int32), np.empty((2, boards), np.int64)
    for order, line in enumerate(lines):
        find_completing_turns(turn_at, line, out=turn)
        np.multiply(turn, len(lines), out=new, dtype=np.int64)
        new += order
        for kept in earliest:  # an insertion sort, so that only `need` lines are held at once
            np.maximum(kept, new, out=later)
            np.minimum(kept, new, out=kept)
            new, later = later, new
    best: Array = earliest[-1]
    return best


def _in_64_bits(values: pl.Series, name: str) -> pl.Series:
    narrow = values.cast(pl.Int64, strict=False)
    if narrow.null_count() > values.null_count():
        raise OverflowError(f"a board's {name}")
    return narrow


def _exact_sums(values: Array) -> pl.Series:
    """Sums that could pass 64 bits are taken in two halves, so that they fail and do not wrap."""
    if values.dtype != np.int64:
        return pl.Series(values.sum(axis=0, dtype=np.int64)).cast(pl.Int128)
    high, low = (pl.Series(half.sum(axis=0)) for half in np.divmod(values, 2**32))
    return high.cast(pl.Int128) * pl.Series([2**32], dtype=pl.Int128) + low.cast(pl.Int128)


def _settle(
    values: Array, size: int, draws: Array, lines: Sequence[Sequence[int]], need: int
) -> Columns:
    """Each board's turn, number, line (an index), unmarked_sum and score, null if it never wins.

    `size` is the cells on a board, and each of `lines` lists places among them.
    """
    value_at = np.ascontiguousarray(values.reshape(-1, size).T)
    turn_at = marking_turns(value_at, draws)
    turn, line = np.divmod(_winning_lines(turn_at, lines, need), len(lines))
    losers = np.flatnonzero(turn == NEVER)

    def of_winners(column: pl.Series) -> pl.Series:
        return column.scatter(losers, None) if len(losers) else column

    unmarked = _exact_sums(value_at * (turn_at > turn.astype(np.int32)))
    unmarked = _in_64_bits(of_winners(unmarked), "unmarked_sum")
    number = of_winners(pl.Series(draws.take(turn - 1, mode="clip")))
    return {
        "turn": of_winners(pl.Series(turn)),
        "number": number,
        "line": of_winners(pl.Series(line)),
        "unmarked_sum": unmarked,
        "score": _in_64_bits(unmarked.cast(pl.Int128) * number.cast(pl.Int128), "score"),
    }


class Standing(NamedTuple):
    """How a band's winners rank, for each turn on which some of its boards win."""

    place: Array
    ahead: Array  # the other bands' boards that come before them in `win_order`


def _turns(settled: Columns) -> Array:
    turn = settled["turn"]
    return (turn.fill_null(NEVER) if turn.has_nulls() else turn).to_numpy()


def _winners_by_turn(settled: Columns) -> tuple[Array, Array]:
    """The turns, and their counts. The boards that never win count as last."""
    return np.unique(_turns(settled), return_counts=True)


def _standings(winners: Sequence[tuple[Array, Array]]) -> list[Standing]:
    turn, count = (np.concatenate(column) for column in zip(*winners, strict=True))
    order = turn.argsort(kind="stable")  # by turn, and then by band
    before = count[order].cumsum() - count[order]
    ahead, place = np.empty_like(before), before[turn[order].searchsorted(turn)] + 1
    ahead[order] = before
    cuts = np.cumsum([len(turns) for turns, _ in winners])[:-1]
    return [
        Standing(places, all_ahead - (counts.cumsum() - counts))
        for places, all_ahead, counts in zip(
            *(np.split(column, cuts) for column in (place, ahead, count)), strict=True
        )
    ]


def _ranked(settled: Columns, standing: Standing, first_board: int) -> Columns:
    """Add board, place and win_order to a settled band."""
    turn = pl.Series(_turns(settled))
    which, order = turn.rank("dense") - 1, turn.rank("ordinal").cast(pl.Int64)
    losers = (turn == NEVER).arg_true()
    return {
        **settled,
        "board": pl.Series(np.arange(len(turn)) + first_board),
        "place": pl.Series(standing.place)[which].scatter(losers, None),
        "win_order": (pl.Series(standing.ahead)[which] + order).scatter(losers, None),
    }


def _settle_band(
    run: Run, game: Game, rules: Rules, band: Band
) -> tuple[Saved[Columns], tuple[Array, Array]]:
    """A band's settled boards, and its count of winners by turn."""
    values, size = game.values(band.top, band.bottom), game.height * game.width
    settled = _settle(values, size, game.draws, list(rules.lines.values()), rules.need)
    return run.save(settled), _winners_by_turn(settled)


def _write_band(run: Run, rules: Rules, task: tuple[Band, Saved[Columns], Standing]) -> None:
    band, settled, standing = task
    boards = _ranked(settled.load(), standing, band.top + 1)
    run.write("wins", {**boards, "line": as_text(boards["line"], list(rules.lines))}, band.number)


@step(reads=["cells", "draws", "parameters", "patterns"], writes=["wins"])
def wins(run: Run, game: Game, rules: Rules) -> None:
    """Settle each band of boards alone, and then rank the winners across the bands."""
    bands = run.bands(game.boards, rules.board_size(game), BYTES_PER_CELL)
    results = run.map("settle", partial(_settle_band, run, game, rules), bands)
    settled, winners = zip(*results, strict=True)
    tasks = list(zip(bands, settled, _standings(winners), strict=True))
    run.map("wins", partial(_write_band, run, rules), tasks)
