"""ESRI ASCII grids."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gridlake.errors import InputError
from gridlake.readers import text
from gridlake.readers.builder import Georeference, GridBuilder
from gridlake.readers.fields import NUMBER, Fields
from gridlake.readers.layout import skipped_notes
from gridlake.readers.spool import check_size
from gridlake.readers.text import Chunk, Line, quoted

_KEYS = (
    *("ncols", "nrows", "xllcorner", "yllcorner", "xllcenter", "yllcenter"),
    *("cellsize", "dx", "dy", "nodata_value"),
)
_NAN = re.compile(r"[+-]?nan", re.I)


def _key(line: Line) -> str:
    word = line.text.split(None, 1)[0].lower()
    return "nodata_value" if word == "nodata" else word


def recognised(sample: list[Line]) -> bool:
    return sum(_key(line) in _KEYS for line in sample[:12]) >= 2


def _only_numbers(value: str) -> str | None:
    return (
        None
        if NUMBER.fullmatch(value) or _NAN.fullmatch(value)
        else f"{quoted(value)} is no number"
    )


class _Header:
    def __init__(self, sample: list[Line]) -> None:
        start = next((at for at, line in enumerate(sample) if _key(line) in _KEYS), 0)
        self.title = sample[:start]
        self.lines: dict[str, Line] = {}
        self.end = sample[start].number
        for line in self.title:
            if re.fullmatch(r"\s*\w+\s+[-\d.,]+\s*", line.text):
                raise InputError(f"{quoted(_key(line))} is no ESRI header key", line.number, 1)
        for line in sample[start:]:
            key = _key(line)
            if not key[0].isalpha() or not _only_numbers(key):
                break
            if key not in _KEYS:
                raise InputError(f"{quoted(key)} is no header key and no number", line.number, 1)
            if key in self.lines:
                raise InputError(f"the header gives {key} twice", line.number, 1)
            self.lines[key] = line
            self.end = line.number + 1

    def _fault(self, key: str, wanted: str) -> InputError:
        line = self.lines[key]
        column = len(line.text.rstrip()) - len(self.text(key)) + 1
        return InputError(
            f"{key} must be {wanted}, not {quoted(self.text(key))}", line.number, column
        )

    def text(self, key: str) -> str:
        return "".join(self.lines[key].text.split(None, 1)[1:]).strip()

    def one_of(self, *keys: str) -> str:
        given = [key for key in keys if key in self.lines]
        if len(given) != 1:
            count = "only one of " if given else ""
            raise InputError(f"the header must give {count}{' or '.join(keys)}", self.end, 1)
        return given[0]

    def number(self, key: str, positive: bool = False) -> float:
        given = self.text(self.one_of(key))
        value = float(given.replace(",", ".")) if NUMBER.fullmatch(given) else math.nan
        if not abs(value) < 1e100 or (positive and value <= 0):
            raise self._fault(key, "a number above 0" if positive else "a number")
        return value

    def count(self, key: str) -> int:
        if not self.number(key, positive=True).is_integer():
            raise self._fault(key, "a whole number")
        return int(self.number(key))

    def nodata(self) -> list[str]:
        if "nodata_value" not in self.lines:
            return []
        if _only_numbers(self.text("nodata_value")):
            raise self._fault("nodata_value", "a number or nan")
        return [self.text("nodata_value")]

    def transform(self, height: int) -> tuple[float, ...]:
        dx, dy = (self.number(self.one_of("cellsize", key), positive=True) for key in ("dx", "dy"))
        x_key, y_key = (self.one_of(f"{axis}llcorner", f"{axis}llcenter") for axis in "xy")
        left = self.number(x_key) - (dx / 2 if x_key.endswith("center") else 0)
        bottom = self.number(y_key) - (dy / 2 if y_key.endswith("center") else 0)
        return left, bottom + height * dy, dx, 0.0, 0.0, -dy


def _crs(sidecars: tuple[Path, ...]) -> str | None:
    for path in sidecars:
        if path.suffix.lower() == ".prj":
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(100_000).strip() or None
    return None


def read(
    sample: list[Line],
    chunks: Iterator[Chunk],
    fenced: bool,
    sidecars: tuple[Path, ...],
    builder: GridBuilder,
) -> None:
    header = _Header(sample)
    height, width = header.count("nrows"), header.count("ncols")
    check_size(height, width, builder.limits, header.lines["nrows"].number)
    builder.georeference = Georeference(header.transform(height), _crs(sidecars))
    builder.nodata += header.nodata()
    builder.notes += skipped_notes(header.title)
    builder.symbols.checks.insert(0, _only_numbers)

    held = np.empty(0, np.uint8)
    total, last_line = 0, header.end
    lengths: set[int] = set()
    line_count = whole_rows = 0
    odd: InputError | None = None  # the first line that is not one row
    for chunk in text.starting_at(chunks, header.end, fenced):
        if not (lines := [line for line in chunk.lines() if line.text.strip()]):
            continue
        fields = Fields.of(lines, " ")
        lengths.update(np.unique(fields.counts).tolist())
        line_count += len(lines)
        whole_rows += int(np.count_nonzero(fields.counts == width))
        misfits = np.flatnonzero(fields.counts != width)
        if odd is None and len(misfits):
            cause = f"the line has {fields.counts[misfits[0]]} values where ncols is {width}"
            odd = InputError(cause, lines[misfits[0]].number, 1)
        codes = builder.symbols.encode(fields.values, fields.error)
        if total + len(codes) > height * width:
            cause = f"there are more values than the header's {height} x {width}"
            raise odd if odd and whole_rows else fields.error(cause, height * width - total)
        total, last_line = total + len(codes), lines[-1].number
        held = np.concatenate([held, codes])
        if rows := len(held) // width:
            builder.spool.append(held[: rows * width].reshape(rows, width))
            held = held[rows * width :]
    # Where lines are rows, a short and a long one would cancel out and shift the cells between.
    if odd and (line_count == height or whole_rows > 1 or (whole_rows and total < height * width)):
        raise odd
    if total < height * width:
        cause = f"the values end after {total:,} of the header's {height} x {width}"
        raise InputError(cause, last_line)
    if odd and lengths == {height} and width % height:
        raise InputError(f"{odd.cause}; are nrows and ncols swapped?", odd.line, 1)
