"""Putting the rows of a table on a grid: for a call, a follower, a kept input or a cut grid."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.base.errors import InputError
from gridlake.geo.georeference import Extent
from gridlake.readers.builder import Grid, plain_number
from gridlake.readers.reading import check_size
from gridlake.readers.symbols import Check, NumberSymbols, Symbols, symbols_for
from gridlake.readers.text import NUMBER
from gridlake.spec.options import GridOptions, Limits


def _cell(row: float, col: float) -> str:
    shown = ("null" if math.isnan(place) else f"{place:.15g}" for place in (row, col))
    return "the cell (row {}, col {})".format(*shown)


@dataclass(frozen=True)
class Canvas:
    """A grid of codes in a file, whose cells come in any order. One that never comes has code 0.

    The file holds each code plus one, so that 0 there marks a cell that has not come.
    """

    path: Path
    height: int
    width: int
    kind: type[np.unsignedinteger] = np.uint32

    def __post_init__(self) -> None:
        with self.path.open("wb") as file:
            file.truncate(self.height * self.width * self.kind().itemsize)

    def _places(self, row: Array, col: Array) -> Array:
        is_on_it = (row >= 0) & (row < self.height) & (col >= 0) & (col < self.width)
        if row.dtype.kind == "f" or col.dtype.kind == "f":
            is_on_it &= (row == np.floor(row)) & (col == np.floor(col))
        if not is_on_it.all():
            at = is_on_it.argmin()
            size = f"{self.height} x {self.width}"
            raise InputError(f"{_cell(row[at], col[at])}, which is off the grid of {size}")
        return row.astype(np.int64) * self.width + col.astype(np.int64)

    def put(self, row: Array, col: Array, codes: Array) -> None:
        """Write the codes of some cells.

        Raises InputError for a cell that is off the grid, or that comes a second time.
        """
        places = self._places(row, col)
        # Mapped anew each time, so that the pages of earlier rows leave the memory.
        cells = np.asarray(np.memmap(self.path, self.kind, "r+"))
        is_repeated = cells[places] > 0
        if not (places[1:] > places[:-1]).all():
            turns = np.arange(len(places), dtype=self.kind)
            cells[places] = turns  # of two rows for one cell, only one finds its turn there again
            is_repeated |= cells[places] != turns
        if is_repeated.any():
            at = is_repeated.argmax()
            raise InputError(f"two rows for {_cell(row[at], col[at])}")
        cells[places] = codes.astype(self.kind) + self.kind(1)

    def rows(self, top: int, bottom: int) -> Array:
        start, count = top * self.width * self.kind().itemsize, (bottom - top) * self.width
        cells = np.fromfile(self.path, self.kind, count, offset=start)
        cells -= cells > 0
        return cells.reshape(-1, self.width)


def are_plain_numbers(values: Iterable[str | None]) -> bool:
    """Whether values are all numbers in their one spelling, as those of a numeric grid are."""
    texts = (value for value in values if value is not None)
    return all(NUMBER.fullmatch(text) and plain_number(text) == text for text in texts)


def _as_a_file_spells(number: str) -> str:
    return "" if number == "NaN" else plain_number(number)


def _codes(symbols: Symbols, values: pl.Series) -> Array:
    """Text keeps its spelling, and a number gets that which a reader would give it."""

    def locate(cause: str, at: int) -> InputError:
        return InputError(f"values of which {cause}")

    if values.dtype == pl.Boolean:
        values = values.cast(pl.UInt8)
    has_a_numpy_type = values.dtype.is_integer() or values.dtype.is_float()
    if not has_a_numpy_type or (values.dtype.is_float() and not isinstance(symbols, NumberSymbols)):
        is_spelled_anew = values.dtype.is_numeric() and not symbols.keeps_all_digits
        spell = _as_a_file_spells if is_spelled_anew else str
        return symbols.encode(values.cast(pl.String).fill_null(""), locate, spell)
    if values.dtype.is_float():
        values = values.fill_nan(None)
    codes, has_value = np.zeros(len(values), np.uint64), values.is_not_null().to_numpy()
    if has_value.any():
        codes[has_value] = symbols.encode_array(values.drop_nulls().to_numpy()[None], 0)[0]
    return codes


def grid_of(
    frames: Iterable[pl.DataFrame],
    extent: Extent,
    scratch: Path,
    limits: Limits,
    value_type: str = "varchar",
) -> Grid:
    """The grid of some frames of row, col and value. An absent cell is no-data.

    It is kept in the folder `scratch`. The cause of an InputError completes "the table has ...".
    """
    check_size(extent.height, extent.width, limits)
    scratch.mkdir(parents=True, exist_ok=True)
    symbols = symbols_for(value_type, limits, [], scratch)
    has_few_codes = symbols.limits.max_values + extent.height * extent.width < 2**32 - 2
    kind = np.uint32 if has_few_codes else np.uint64
    canvas = Canvas(scratch / "canvas", extent.height, extent.width, kind)
    for frame in frames:
        if not frame.is_empty():
            row, col, values = frame.get_columns()
            canvas.put(_places_in(row), _places_in(col), _codes(symbols, values))
    values_by_code = [None, *list(symbols.codes)[1:]]
    return Grid(
        spool=canvas,
        columns=range(extent.width),
        values=values_by_code,
        recode=np.arange(len(values_by_code), dtype=np.min_scalar_type(len(values_by_code))),
        numeric=are_plain_numbers(values_by_code),
        georeference=extent.georeference,
        numbers=symbols.numbers,
    )


def as_if_read(grid: Grid, options: GridOptions, check: Check | None) -> Grid:
    """A grid that comes from no file, held to what a reader would have done with it."""
    if check:
        causes = {
            code: cause for code, text in enumerate(grid.values) if text and (cause := check(text))
        }
        if first := grid.first_cell(causes):
            code, cell = first
            raise InputError(f"{cell.partition(':')[0]}: {causes[code]}")
    return replace(grid, georeference=replace(grid.georeference, is_planar=options.is_planar))


def _places_in(column: pl.Series) -> Array:
    """Rows or columns as an array, with NaN for null."""
    return (column if column.dtype.is_integer() else column.cast(pl.Float64)).to_numpy()
