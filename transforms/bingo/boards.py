"""The lines of bingo boards, as integers."""

import re
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.terminal import quoted
from gridlake.readers.decoding import Chunk, Line
from gridlake.readers.fields import COMMENT, Fields

# A board's cells are integers, among which these stand for the cells with no number.
FREE = -1
BLANK = -2

_SPECIAL = {
    **dict.fromkeys(("free", "free_space", "f", "*"), FREE),
    **dict.fromkeys(("-", ".", "_"), BLANK),
}
RULE = re.compile(r"(?=.*([-=]{3}|-\+|[─━═]))[-=+|:\s\u2500-\u257f]*")
_NOT_A_ROW = re.compile(
    rf'[\s,;"|]*+({COMMENT}.*|b\W*i\W*n\W*g\W*o|(board|card|ticket)\W*(no\.? *)?\d*:?)?[\s,;"|]*',
    re.I,
)
_ONLY_NUMBERS = re.compile(r" *\d[\d ]*")
_FREE_SPACE = re.compile(r"free[ -]?space", re.I)
_PIPES = re.compile("[│┃║]")
_FAST_DIGITS = 9


class Rows(NamedTuple):
    numbers: NDArray[Any]  # of each line that holds cells
    counts: NDArray[Any]  # the cells on each
    values: NDArray[Any]
    chunk: Chunk


def is_row(line: Line) -> bool:
    """False for blank lines, comments, rules, B I N G O headings and labels such as `Card 7`."""
    if _ONLY_NUMBERS.fullmatch(line.text):
        return True
    return not _NOT_A_ROW.fullmatch(_PIPES.sub("|", line.text)) and not RULE.fullmatch(line.text)


def separator_of(text: str) -> str:
    inner = _PIPES.sub("|", text.strip())
    return next((each for each in ";\t,|" if each in inner), " ")


def trimmed(line: Line, separator: str, width: int | None = None) -> Line:
    """Without its frame, and the empty cells past `width` that pad it to a spreadsheet's width."""
    text = _FREE_SPACE.sub("FREE_SPACE", line.text)
    if separator == "|":
        return Line(line.number, re.sub(r"^(\s*)\||\|\s*$", r"\1 ", _PIPES.sub("|", text)))
    bare = text.rstrip(f" \t{separator}")
    while bare.endswith(f'{separator}""'):
        bare = bare[:-2].rstrip(f" \t{separator}")
    if width is not None:
        bare += separator * (min(width - 1, text.count(separator)) - bare.count(separator))
    return Line(line.number, bare)


def integers(fields: Fields, special: dict[str, int], what: str) -> NDArray[np.int64]:
    """`special` gives the meaning of words and numbers that stand for a free or blank cell."""
    distinct = fields.values.unique(maintain_order=True)
    text = distinct.str.strip_chars().str.to_lowercase()
    digits = text.str.extract(r"^(?:[bingo]-?|\+)?([0-9]+)(?:\.0*)?$")
    numbers = digits.cast(pl.Int64, strict=False)
    if special:
        spellings = numbers.cast(pl.String).fill_null(text)
        meanings = spellings.replace_strict(special, default=None, return_dtype=pl.Int64)
        numbers = meanings.fill_null(numbers)
    for at in numbers.is_null().arg_true().head(1):
        if digits[at] is not None:
            cause = f"{quoted(distinct[at])} does not fit a 64-bit integer"
        elif text[at] or not special:
            cause = f"{quoted(distinct[at].strip())} is not a number from 0 up, as {what} must be"
        else:
            cause = 'the cell is empty; give --blank "" for a blank, or --free "" for a free cell'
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


def parse(chunk: Chunk, separator: str, markers: dict[str, int], width: int | None) -> Rows:
    """`markers` are the user's own blank and free cells. With `width`, a row may end empty."""
    rows = _plain(chunk) if separator == " " and not any(map(str.isdigit, markers)) else None
    if rows is None:
        lines = [trimmed(line, separator, width) for line in chunk.lines() if is_row(line)]
        numbers = np.array([line.number for line in lines], np.int64)
        if not lines:
            return Rows(numbers, numbers, numbers, chunk)
        fields = Fields.of(lines, separator)
        rows = Rows(numbers, fields.counts, integers(fields, _SPECIAL | markers, "a cell"), chunk)
    narrow = np.min_scalar_type(-1 - int(rows.values.max(initial=0)))
    return rows._replace(values=rows.values.astype(narrow))
