"""Peeling that touches only the cells beside the last round's: the twin of peel/removals.sql.

Each occupied cell's neighbours are counted once. The cells below the threshold are the first
*front*. Removing a front takes one from the count of each of its neighbours, and a cell whose
count thereby drops just below the threshold is in the next front. A count passes that point only
once, so no cell is removed twice, and the whole peel costs no more than the cells that it removes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from gridlake.transforms.dense import indices, shifted

_WORTH_SORTING = 2048  # cells in a front; a larger one is read faster in the order of the grid


@dataclass(frozen=True)
class Rule:
    threshold: int
    neighbours: int


def _neighbour_counts(filled: pl.Series, stride: int, neighbours: int) -> pl.Series:
    beside = shifted(filled, 1, 0) + shifted(filled, -1, 0)
    vertical = beside + filled if neighbours == 8 else filled
    return (beside + shifted(vertical, stride, 0) + shifted(vertical, -stride, 0)) * filled


def rounds(filled: pl.Series, stride: int, rule: Rule) -> Iterator[pl.Series]:
    """The indices of the cells that each round removes.

    `filled` is 1 or 0 as Int8, in rows of `stride` cells, with an empty rim all round.
    """
    threshold = min(rule.threshold, 9)
    count = _neighbour_counts(filled, stride, rule.neighbours)
    front = ((count < threshold) & (filled > 0)).arg_true()
    around = (-1, 0, 1) if rule.neighbours == 8 else (0,)
    offsets = [-1, 1, *(down + across for down in (-stride, stride) for across in around)]
    # As Series, constants need no converting on each of what may be millions of calls.
    # Adding wraps around, so an unsigned offset can step backwards.
    steps = [pl.Series([offset % 2**32], dtype=pl.UInt32) for offset in offsets]
    one, limit = (pl.Series([value], dtype=pl.Int8) for value in (1, threshold))
    while len(front):
        yield front
        crowded = len(front) > _WORTH_SORTING
        exposed = []
        for step in steps:
            # No cell comes twice in one step, so its count can be read and written back.
            cells = front + step
            before = count[cells]
            if crowded:  # writing costs five times what reading does
                standing = before >= limit
                cells, before = cells.filter(standing), before.filter(standing)
            count.scatter(cells, before - one)
            exposed.append(cells.filter(before == limit))
        front = pl.concat(exposed, rechunk=True)
        if crowded:
            front = front.sort(multithreaded=False)


def removals(fronts: list[pl.Series], first_round: int) -> pl.DataFrame:
    """The fronts of successive rounds as one frame of cell and round."""
    numbers = (indices(len(fronts)) + first_round).cast(pl.Int32)
    rounds = [numbers.new_from_index(at, len(front)) for at, front in enumerate(fronts)]
    return pl.DataFrame(
        {
            "cell": pl.concat([indices(0), *fronts], rechunk=True),
            "round": pl.concat([numbers.clear(), *rounds], rechunk=True),
        }
    )


def placed(removed: pl.DataFrame, stride: int, top: int) -> pl.DataFrame:
    """Turn indices in a rimmed grid, whose first inner row is `top`, into row and col."""
    cell = removed["cell"].cast(pl.Int32)
    row = cell // stride
    return pl.DataFrame(
        {"row": row + (top - 1), "col": cell - row * stride - 1, "round": removed["round"]}
    )
