"""The lines of bingo boards, as integers."""

import re
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.readers.fields import COMMENT, Fields
from gridlake.readers.text import Chunk, Line, quoted
from gridlake.transforms.bingo import BLANK, FREE

_SPECIAL = {"free": FREE, "f": FREE, "*": FREE, "-": BLANK, ".": BLANK, "_": BLANK}
_NOT_A_ROW = re.compile(
    rf'[\s,;"]*+({COMMENT}.*|b\W*i\W*n\W*g\W*o|(board|card|ticket)\W*(no\.? *)?\d*:?)?[\s,;"]*',
    re.I,
)
_FAST_DIGITS = 9


class Rows(NamedTuple):
    numbers: NDArray[Any]  # of each line that holds cells
    counts: NDArray[Any]  # the cells on each
    values: NDArray[Any]
    chunk: Chunk


def is_row(line: Line) -> bool:
    """False for blank lines, comments, B I N G O headings and labels such as `Card 7`."""
    return not _NOT_A_ROW.fullmatch(line.text)


def separator_of(text: str) -> str:
    inner = text.strip()
    return next((each for each in ";\t," if each in inner), " ")


def trimmed(line: Line, separator: str) -> Line:
    """Without the empty cells that pad it to a spreadsheet's width."""
    padding = f" \t{separator}"
    text = line.text.rstrip(padding)
    while text.endswith(f'{separator}""'):
        text = text[:-2].rstrip(padding)
    return Line(line.number, text)


def integers(fields: Fields, special: dict[str, int], what: str) -> NDArray[np.int64]:
    distinct = fields.values.unique(maintain_order=True)
    text = distinct.str.strip_chars().str.to_lowercase()
    digits = text.str.extract(r"^(?:[bingo]-?|\+)?([0-9]+)(?:\.0*)?$")
    numbers = digits.cast(pl.Int64, strict=False)
    if special:
        numbers = numbers.fill_null(
            text.replace_strict(special, default=None, return_dtype=pl.Int64)
        )
    for at in numbers.is_null().arg_true().head(1):
        if digits[at] is not None:
            cause = f"{quoted(distinct[at])} does not fit a 64-bit integer"
        elif text[at] or not special:
            cause = f"{quoted(distinct[at].strip())} is not a number from 0 up, as {what} must be"
        else:
            cause = "the cell is empty; write FREE for a free cell or - for a blank"
        raise fields.error(cause, fields.values.index_of(distinct[at]) or 0)
    return fields.values.replace_strict(distinct, numbers, return_dtype=pl.Int64).to_numpy()


def _plain(chunk: Chunk) -> Rows | None:
    """Parse a chunk of nothing but digits, spaces and newlines."""
    codes = np.frombuffer(b" " * _FAST_DIGITS + chunk.data, np.uint8)
    digits = codes - np.uint8(48)
    is_digit, is_newline = digits < 10, codes == 10
    if not (is_digit | is_newline | (codes == 32)).all():
        return None
    # The value of the digits that end at each byte, one decimal place a pass.
    digits *= is_digit
    values, run = digits.copy(), is_digit.copy()
    for place in range(1, _FAST_DIGITS + 1):
        run[place:] &= is_digit[:-place]
        if not run.any():
            break
        if place == _FAST_DIGITS:
            return None
        values = values.astype(np.min_scalar_type(10 ** (place + 1) - 1), copy=False)
        values[place:] += (digits[:-place] * run[place:]).astype(values.dtype) * 10**place
    events = is_newline.copy()
    events[:-1] |= is_digit[:-1] > is_digit[1:]
    at = np.flatnonzero(events)
    ends_line = is_newline.take(at)
    counts = np.diff(np.flatnonzero(ends_line), prepend=-1) - 1
    filled = np.flatnonzero(counts)
    return Rows(filled + chunk.first, counts[filled], values.take(at)[~ends_line], chunk)


def parse(chunk: Chunk, separator: str) -> Rows:
    rows = _plain(chunk) if separator == " " else None
    if rows is None:
        lines = [trimmed(line, separator) for line in chunk.lines() if is_row(line)]
        numbers = np.array([line.number for line in lines], np.int64)
        if not lines:
            return Rows(numbers, numbers, numbers, chunk)
        fields = Fields.of(lines, separator)
        rows = Rows(numbers, fields.counts, integers(fields, _SPECIAL, "a cell"), chunk)
    narrow = np.min_scalar_type(-1 - int(rows.values.max(initial=0)))
    return rows._replace(values=rows.values.astype(narrow))
