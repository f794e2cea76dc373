"""Small tools for Series on a dense index."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[Any]


def indices(count: int) -> pl.Series:
    return pl.int_range(count, dtype=pl.UInt32, eager=True)


def shifted(values: pl.Series, by: int, fill: int | bool) -> pl.Series:
    """Each item's `by`-th predecessor (successor if negative), with `fill` past the ends."""
    gap = min(abs(by), len(values))
    padding = pl.Series([fill], dtype=values.dtype).new_from_index(0, gap)
    kept = values.slice(0 if by > 0 else gap, len(values) - gap)
    return pl.concat([padding, kept] if by > 0 else [kept, padding], rechunk=True)


def count_so_far(marked: pl.Series) -> pl.Series:
    """NumPy's running sum is three times as fast as polars' own."""
    return pl.Series(marked.cast(pl.UInt32).to_numpy().cumsum(dtype=np.uint32))


def numbered(chosen: pl.Series, count: int) -> pl.Series:
    """A lookup over `count` indices that gives each chosen one its rank, from 0."""
    return indices(count).scatter(chosen, indices(len(chosen)))


def positions(top: int, rows: int, width: int) -> dict[str, pl.Series]:
    """Row and col of each cell of a band."""
    row = np.arange(top, top + rows, dtype=np.int32).repeat(width)
    return {"row": pl.Series(row), "col": _cols(rows, width)}


@lru_cache(maxsize=1)  # one band after another has the same shape
def _cols(rows: int, width: int) -> pl.Series:
    return pl.Series(np.tile(np.arange(width, dtype=np.int32), rows))


def as_text(codes: pl.Series, texts: Sequence[str | None]) -> pl.Series:
    """Look codes up. An Enum writes faster, but each row group repeats its whole dictionary."""
    kind: pl.DataType = pl.String()
    if len(texts) <= 1024:
        kind = pl.Enum([text for text in dict.fromkeys(texts) if text is not None])
    return pl.Series(texts, dtype=kind)[codes.cast(pl.UInt32)]


def repeated(text: str | None, rows: int) -> pl.Series:
    return as_text(indices(1), [text]).new_from_index(0, rows)
