"""Small tools for Series on a dense index."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[Any]


def indices(count: int) -> pl.Series:
    return pl.Series(np.arange(count, dtype=np.uint32))


def where(marked: Array) -> pl.Series:
    """The indices of the marked items, in the 32 bits that polars' gathers take."""
    return pl.Series(np.flatnonzero(marked).astype(np.uint32))


def count_so_far(marked: Array) -> Array:
    """For each item, how many are marked up to and including it."""
    counts = marked.astype(np.uint32)
    return counts.cumsum(out=counts)


def divided(at: Array, width: int) -> tuple[Array, Array]:
    """The rows and columns of some indices. NumPy's `//` is ten times as fast as its `%`."""
    at = at.astype(np.int32, copy=False)
    row = at // np.int32(width)
    return row, at - row * np.int32(width)


def numbered(chosen: pl.Series, count: int) -> pl.Series:
    """A lookup over `count` indices that gives each chosen one its rank, from 0."""
    ranks = np.zeros(count, np.uint32)
    ranks[chosen.to_numpy()] = np.arange(len(chosen), dtype=np.uint32)
    return pl.Series(ranks)


def rows_and_cols(cells: pl.Series, width: int) -> tuple[Array, Array]:
    return divided(cells.to_numpy().view(np.int32), width)


def positions(top: int, rows: int, width: int) -> dict[str, pl.Series]:
    """Row and col of each cell of a band."""
    row = np.arange(top, top + rows, dtype=np.int32).repeat(width)
    return {"row": pl.Series(row), "col": _cols(rows, width)}


@lru_cache(maxsize=1)  # one band after another has the same shape
def _cols(rows: int, width: int) -> pl.Series:
    return pl.Series(np.tile(np.arange(width, dtype=np.int32), rows))


@lru_cache(maxsize=16)
def _enum_lookup(*texts: str | None) -> pl.Series:
    known = [text for text in dict.fromkeys(texts) if text is not None]
    return pl.Series(texts, dtype=pl.Enum(known))


def as_text(codes: pl.Series, texts: Sequence[str | None]) -> pl.Series:
    """The text of each code.

    An Enum writes faster, but each row group repeats its whole dictionary, so it is for few texts.
    """
    lookup = _enum_lookup(*texts) if len(texts) <= 1024 else pl.Series(texts, dtype=pl.String)
    return lookup[codes.cast(pl.UInt32)]


def repeated(text: str | None, rows: int) -> pl.Series:
    """A column that has the same text in each of its rows."""
    return _enum_lookup(text).new_from_index(0, rows)


def ranges(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Some ranges of indices, one after another; and for each index, the place of its range."""
    owner = np.arange(len(counts)).repeat(counts)
    return np.arange(len(owner)) + (starts - (counts.cumsum() - counts))[owner], owner


def is_first_of_its_kind(keys: Array) -> Array:
    """Where each stretch of equal keys starts."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return is_first


def slices(sizes: Array, most: int) -> list[slice]:
    """Cut some items into stretches whose sizes add up to about `most`."""
    starts = np.flatnonzero(is_first_of_its_kind((sizes.cumsum() - sizes) // most))
    return [slice(*ends) for ends in pairwise([*starts, len(sizes)])]
