"""Settling a batch of boards with an array for each place: the twin of bingo/wins.sql.

No game is played draw by draw. Each cell is looked up to find the turn that marks it. A line is
complete on the latest turn of its cells, and a board wins on the earliest turn of its lines, or
on the n-th earliest if it needs n. The cells with a later turn than that are the unmarked ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gridlake.transforms.dense import Array, as_text, positions, repeated

# A board's cells are integers, among which these stand for the cells with no number.
FREE = -1
BLANK = -2

NEVER = 2**31 - 1
_LOOKUP_LIMIT = 1 << 20

Columns = dict[str, pl.Series]


def places(boards: int, first_board: int, height: int, width: int) -> Columns:
    """Board, row and col of each cell of a batch."""
    board = np.arange(first_board, first_board + boards, dtype=np.int64).repeat(height * width)
    tiled = {name: np.tile(at, boards) for name, at in positions(0, height, width).items()}
    return {name: pl.Series(values) for name, values in {"board": board, **tiled}.items()}


def cells(values: pl.Series, first_board: int, height: int, width: int) -> Columns:
    numbered = values >= 0
    if numbered.all():
        kind = repeated("number", len(values))
    else:
        kind = as_text((-values).clip(0), ["number", "free", "blank"])
        values = values.set(~numbered, None)
    boards = len(values) // (height * width)
    return {**places(boards, first_board, height, width), "value": values, "kind": kind}


def marking_turns(values: Array, draws: Array) -> Array:
    """The turn that marks each cell. A free or blank one holds no line back, and so gets 0."""
    drawn, firsts = np.unique(draws, return_index=True)
    drawn = np.concatenate([[BLANK, FREE], drawn])
    turn = np.concatenate([[0, 0], firsts + 1]).astype(np.int32)

    def searched(wanted: Array) -> Array:
        at = drawn.searchsorted(wanted).clip(max=len(drawn) - 1)
        return np.where(drawn[at] == wanted, turn[at], np.int32(NEVER))

    largest = max(int(values.max()), 0)
    if largest > _LOOKUP_LIMIT:
        return searched(values)
    # The negative values index from the end.
    lookup = searched(np.append(np.arange(largest + 1), [BLANK, FREE]))
    turns: Array = lookup[values]
    return turns


def completing_turn(turn_at: Array, line: Sequence[int]) -> Array:
    """`turn_at` has a row for each place. A line with no number is never complete."""
    turn: Array = turn_at[line].max(axis=0)
    turn[turn == 0] = NEVER
    return turn


def _winning_lines(turn_at: Array, lines: Sequence[Sequence[int]], need: int) -> Array:
    """Each board's turn times the number of lines, plus the line: one integer orders them."""
    earliest = np.full((min(need, len(lines) + 1), turn_at.shape[1]), NEVER * len(lines))
    for order, line in enumerate(lines):
        new = completing_turn(turn_at, line).astype(np.int64) * len(lines) + order
        for kept in earliest:  # an insertion sort, so that only `need` lines are held at once
            kept[:], new = np.minimum(kept, new), np.maximum(kept, new)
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


def settle(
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
    """For each turn on which some of a batch's boards win."""

    place: Array
    ahead: Array  # the other batches' boards that come before them in `win_order`


def _turns(settled: Columns) -> Array:
    turn = settled["turn"]
    return (turn.fill_null(NEVER) if turn.has_nulls() else turn).to_numpy()


def winners_by_turn(settled: Columns) -> tuple[Array, Array]:
    """The turns, and their counts. The boards that never win count as last."""
    return np.unique(_turns(settled), return_counts=True)


def standings(winners: Sequence[tuple[Array, Array]]) -> list[Standing]:
    turn, count = (np.concatenate(column) for column in zip(*winners, strict=True))
    order = turn.argsort(kind="stable")  # by turn, and then by batch
    before = count[order].cumsum() - count[order]
    ahead, place = np.empty_like(before), before[turn[order].searchsorted(turn)] + 1
    ahead[order] = before
    cuts = np.cumsum([len(turns) for turns, _ in winners])[:-1]
    return [
        Standing(places, all_ahead - (own.cumsum() - own))
        for places, all_ahead, own in zip(
            *(np.split(column, cuts) for column in (place, ahead, count)), strict=True
        )
    ]


def ranked(settled: Columns, standing: Standing, first_board: int) -> Columns:
    """Add board, place and win_order to a settled batch."""
    turn = pl.Series(_turns(settled))
    which, order = turn.rank("dense") - 1, turn.rank("ordinal").cast(pl.Int64)
    losers = (turn == NEVER).arg_true()
    return {
        **settled,
        "board": pl.Series(np.arange(len(turn)) + first_board),
        "place": pl.Series(standing.place)[which].scatter(losers, None),
        "win_order": (pl.Series(standing.ahead)[which] + order).scatter(losers, None),
    }
