"""Settling a batch of boards with a column for each position: the twin of bingo/wins.sql.

No game is played draw by draw. Each cell is looked up to find the turn that marks it. A line is
complete on the latest turn of its cells, and a board wins on the earliest turn of its lines, or
on the n-th earliest if it needs n. The cells with a later turn than that are the unmarked ones.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import polars as pl

from gridlake.transforms.dense import as_text, indices, positions

# A board's cells are one integer Series, in which these stand for the cells with no number.
FREE = -1
BLANK = -2

_NEVER = 2**31 - 1
_LOOKUP_LIMIT = 1 << 20


def cells(values: pl.Series, first_board: int, height: int, width: int) -> pl.DataFrame:
    boards = len(values) // (height * width)
    board = np.arange(first_board, first_board + boards, dtype=np.int64).repeat(height * width)
    places = {name: np.tile(at, boards) for name, at in positions(0, height, width).items()}
    numbered = values >= 0
    kinds = pl.Series(["number", "free", "blank"])
    if numbered.all():
        kind = as_text(indices(1), kinds).new_from_index(0, len(values))
    else:
        kind, values = as_text((-values).clip(0), kinds), values.set(~numbered, None)
    return pl.DataFrame({"board": board, **places, "value": values, "kind": kind})


def _turn_finder(draws: pl.Series, largest: int) -> Callable[[pl.Series], pl.Series]:
    """Maps cells to the turns that mark them. A free or blank one holds no line back, so gets 0."""
    firsts = draws.arg_unique()
    drawn = pl.concat([pl.Series([FREE, BLANK]), draws[firsts]])
    turn = pl.concat([pl.Series([0, 0], dtype=pl.Int32), firsts.cast(pl.Int32) + 1])

    def joined(values: pl.Series) -> pl.Series:
        return values.cast(pl.Int64).replace_strict(drawn, turn, default=_NEVER).cast(pl.Int32)

    if largest > _LOOKUP_LIMIT:
        return joined
    lookup = joined(pl.int_range(BLANK, largest + 1, eager=True))
    return lambda values: lookup[values.cast(pl.Int32) - BLANK]


def _greater(one: pl.Series, other: pl.Series) -> pl.Series:
    return one.zip_with(one > other, other)


def _lesser(one: pl.Series, other: pl.Series) -> pl.Series:
    return one.zip_with(one < other, other)


def _in_64_bits(values: pl.Series, name: str) -> pl.Series:
    narrow = values.cast(pl.Int64, strict=False)
    if narrow.null_count() > values.null_count():
        raise OverflowError(f"a board's {name}")
    return narrow


def settle(
    values: pl.Series, size: int, draws: pl.Series, lines: Sequence[Sequence[int]], need: int
) -> pl.DataFrame:
    """Each board's turn, number, line (an index), unmarked_sum and score, null if it never wins.

    `size` is the cells on a board, and each of `lines` lists places among them.
    """
    boards = len(values) // size
    largest = values.to_frame().max().item()
    starts = indices(boards) * size
    value_at = [values[starts + place] for place in range(size)]
    turn_at = list(map(_turn_finder(draws, largest), value_at))

    # One integer orders a board's lines by turn, then by their own order.
    never = pl.Series([_NEVER * len(lines)]).new_from_index(0, boards)
    ranked = []
    for order, line in enumerate(lines):
        turn = reduce(_greater, (turn_at[place] for place in line))
        ranked.append((turn.cast(pl.Int64) * len(lines) + order).zip_with(turn > 0, never))
    best = reduce(_lesser, ranked, never)
    for _ in range(min(need - 1, len(lines))):
        best = reduce(_lesser, (each.zip_with(each > best, never) for each in ranked), never)
    best = best.set(best >= never, None)
    turn = (best // len(lines)).cast(pl.Int32)

    # Sums that could pass 64 bits are taken in 128, so that they fail and do not wrap.
    largest = max(largest, draws.to_frame().max().item())
    exact = pl.Int64 if largest**2 * size < 2**63 else pl.Int128
    zero = pl.zeros(boards, values.dtype, eager=True)
    unmarked = pl.zeros(boards, exact, eager=True)
    deadline = turn.fill_null(_NEVER)
    for value, marked in zip(value_at, turn_at, strict=True):
        unmarked += value.zip_with(marked > deadline, zero).cast(exact)
    unmarked = unmarked.set(turn.is_null(), None)
    number = draws[(turn - 1).cast(pl.UInt32)]
    return pl.DataFrame(
        {
            "turn": turn,
            "number": number,
            "line": best % len(lines),
            "unmarked_sum": _in_64_bits(unmarked, "unmarked_sum"),
            "score": _in_64_bits(unmarked * number.cast(exact), "score"),
        }
    )


def winners_by_turn(settled: pl.DataFrame) -> pl.DataFrame:
    return settled["turn"].drop_nulls().value_counts(name="winners").cast({"winners": pl.Int64})


def standings(winners: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """For each batch and turn: the place of that turn, and the winners ahead of the batch's."""
    ahead = pl.col("winners").cum_sum() - pl.col("winners")
    table = (
        pl.concat([counts.with_columns(batch=batch) for batch, counts in enumerate(winners)])
        .sort("turn", "batch")
        .with_columns(ahead=ahead)
        .with_columns(place=pl.col("ahead").min().over("turn") + 1)
    )
    by_batch = table.partition_by("batch", as_dict=True)
    return [by_batch.get((batch,), table.clear()) for batch in range(len(winners))]


def ranked(settled: pl.DataFrame, standing: pl.DataFrame, first_board: int) -> pl.DataFrame:
    """Add board, place and win_order to a settled batch."""
    order = settled["turn"].rank("ordinal").cast(pl.Int64)
    # `order` counts the batch's earlier winners too, and `ahead` has counted those already.
    standing = standing.select(
        "turn", "place", base=pl.col("ahead") - pl.col("winners").cum_sum() + pl.col("winners")
    )
    return (
        settled.with_columns(board=indices(settled.height).cast(pl.Int64) + first_board)
        .join(standing, on="turn", how="left", maintain_order="left")
        .with_columns(win_order=pl.col("base") + order)
    )
