"""Splitting lines into fields."""

import csv
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.base.terminal import counted
from gridlake.readers.decoding import Line

NUMBER = re.compile(r"[+-]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d{1,3})?|inf|infinity)", re.I | re.A)
MISSING = re.compile(r"[+-]?nan|n/?a|#n/a|null|", re.I)
# A line that starts with a spreadsheet's error, such as #DIV/0! or #N/A, is a row.
COMMENT = r"#(?![A-Z/0]+[!?]|N/A)"


def are_numbers(values: Iterable[str]) -> bool:
    """Whether each value is a number, or a way of saying that one is missing."""
    return all(NUMBER.fullmatch(value) or MISSING.fullmatch(value) for value in values)


def as_number(text: str | None) -> float:
    """NaN for text that is no number."""
    return float(text.replace(",", ".")) if text and NUMBER.fullmatch(text) else math.nan


def split(line: Line, separator: str) -> list[str]:
    """One line's fields, unquoted and trimmed."""
    if '"' not in line.text:
        if separator == " ":
            return line.text.split()
        return [field.strip() for field in line.text.split(separator)]
    text = line.text.strip() if separator == " " else line.text.rstrip(" ")
    try:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        cause = f"the quotes do not pair up ({error})"
        raise InputError(cause, line.number, line.text.rfind('"') + 1) from error
    return [field.strip() for field in fields]


def column_of(line: Line, separator: str, field: int) -> int:
    """Where a line's field (from 0) starts; just past its end if it has too few."""
    pattern = r'"[^"]*"|\S+' if separator == " " else rf'(?:^|(?<=[{separator}])) *("[^"]*")?'
    at, past = 0, 0
    for found in re.finditer(pattern, line.text):
        if found.start() >= past:
            if at == field:
                return found.start() + len(found[0]) - len(found[0].lstrip(" ")) + 1
            at, past = at + 1, max(found.end(), found.start() + 1)
    return len(line.text.rstrip()) + 1


@dataclass(frozen=True)
class Fields:
    """Every field of some lines, in order. They may still have spaces around them."""

    lines: list[Line]
    separator: str
    values: pl.Series
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, lines: list[Line], separator: str) -> "Fields":
        texts = [line.text for line in lines]
        if any('"' in text for text in texts):
            rows = pl.Series([split(line, separator) for line in lines], dtype=pl.List(pl.String))
        else:
            if separator == " ":
                texts = [
                    " ".join(t.split()) if "  " in t or "\t" in t else t.strip() for t in texts
                ]
            rows = pl.Series(texts, dtype=pl.String).str.split(separator)
        counts = rows.list.len().to_numpy().astype(np.int64)
        return cls(lines, separator, rows.explode(), counts)

    def error(self, cause: str, index: int) -> InputError:
        """An error at the `index`-th of all the fields."""
        ends = np.cumsum(self.counts)
        at = int(np.searchsorted(ends, index, side="right"))
        field = index - int(ends[at] - self.counts[at])
        line = self.lines[at]
        return InputError(cause, line.number, column_of(line, self.separator, field))

    def require(self, width: int, hint: str = "") -> None:
        for at in np.flatnonzero(self.counts != width)[:1]:
            line, count = self.lines[at], int(self.counts[at])
            column = column_of(line, self.separator, min(count, width))
            raise ragged(count, width, line.number, column, hint)


def ragged(count: int, width: int, line: int, column: int, hint: str = "") -> InputError:
    cause = f"ragged row: it has {counted(count, 'cell')} where others have {width}{hint}"
    return InputError(cause, line, column)
