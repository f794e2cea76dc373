"""ESRI and GRASS ASCII grids. GDAL would read their missing and misspelt cells as 0."""

import math
import re
from collections.abc import Callable
from itertools import islice

import numpy as np

from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.geo.georeference import Georeference
from gridlake.readers.builder import GridBuilder
from gridlake.readers.reading import check_size
from gridlake.readers.text import COMMENT, MISSING, NUMBER, Fields, Line, Text, are_numbers

_GRASS_EDGES = ("north:", "south:", "east:", "west:")
_KEYS = (
    *("ncols", "nrows", "xllcorner", "yllcorner", "xllcenter", "yllcenter"),
    *("cellsize", "dx", "dy", "nodata_value"),
    *(*_GRASS_EDGES, "rows:", "cols:", "null:", "type:", "multiplier:"),
)
_NAN = re.compile(r"[+-]?nan", re.I)


def _key_and_value(line: Line) -> tuple[str, str]:
    key, *value = line.text.replace(":", ": ", 1).split(None, 1) or [""]
    return "nodata_value" if key.lower() == "nodata" else key.lower(), "".join(value).strip()


def _key(line: Line) -> str:
    return _key_and_value(line)[0]


def recognised(sample: list[Line]) -> bool:
    """Whether a file's first lines are the header of an ESRI or a GRASS grid."""
    keys = islice((_key(line) for line in sample if not re.match(COMMENT, line.text)), 12)
    return sum(key in _KEYS for key in keys if key not in ("rows:", "cols:", "type:")) >= 2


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
            if not key[:1].isalpha() or NUMBER.fullmatch(key) or MISSING.fullmatch(key):
                break
            if key not in _KEYS:
                raise InputError(f"{quoted(key)} is no header key and no number", line.number, 1)
            if key in self.lines:
                raise InputError(f"the header gives {key} twice", line.number, 1)
            self.lines[key] = line
            self.end = line.number + 1
        self.is_grass = "north:" in self.lines
        keys = ("rows:", "cols:") if self.is_grass else ("nrows", "ncols")
        self.shape = self.count(keys[0]), self.count(keys[1])

    def _fault(self, key: str, wanted: str) -> InputError:
        line = self.lines[key]
        column = len(line.text.rstrip()) - len(self.text(key)) + 1
        return InputError(
            f"{key} must be {wanted}, not {quoted(self.text(key))}", line.number, column
        )

    def text(self, key: str) -> str:
        return _key_and_value(self.lines[key])[1]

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
        if self.is_grass:
            return ["*", self.text("null:")] if "null:" in self.lines else ["*"]
        if "nodata_value" not in self.lines:
            return []
        value = self.text("nodata_value")
        if not are_numbers([value]) or not value:
            raise self._fault("nodata_value", "a number, nan or null")
        return [value]

    def transform(self) -> tuple[float, ...]:
        height, width = self.shape
        if self.is_grass:
            north, south, east, west = map(self.number, _GRASS_EDGES)
            return west, north, (east - west) / width, 0.0, 0.0, (south - north) / height
        dx, dy = (self.number(self.one_of("cellsize", key), positive=True) for key in ("dx", "dy"))
        x_key, y_key = (self.one_of(f"{axis}llcorner", f"{axis}llcenter") for axis in "xy")
        left = self.number(x_key) - (dx / 2 if x_key.endswith("center") else 0)
        bottom = self.number(y_key) - (dy / 2 if y_key.endswith("center") else 0)
        return left, bottom + height * dy, dx, 0.0, 0.0, -dy


def read(text: Text, builder: GridBuilder) -> None:
    header = _Header(text.sample)
    builder.reading.form["format"] = "grass" if header.is_grass else "esri"
    height, width = header.shape
    check_size(height, width, builder.reading.limits)
    builder.georeference = Georeference(header.transform())
    builder.nodata += header.nodata()
    if "multiplier:" in header.lines:
        builder.scale_and_offset = header.number("multiplier:"), 0
    text.note_skipped(header.title)
    words_for_nodata = {value.lower() for value in builder.nodata if not NUMBER.fullmatch(value)}

    def spelled(value: str) -> str:
        return "" if value.lower() in words_for_nodata or _NAN.fullmatch(value) else value

    builder.symbols.checks.insert(
        0, lambda value: None if NUMBER.fullmatch(value) else f"{quoted(value)} is no number"
    )
    _read_cells(text, header, spelled, builder)
    # As GDAL does, take a grid with any decimals for float32, unless its header says otherwise.
    is_double = "type:" in header.lines and header.text("type:") == "double"
    has_decimals = any(re.search("[.,eE]", value) for value in builder.symbols.codes)
    builder.is_float32 = has_decimals and not is_double


def _read_cells(
    text: Text, header: _Header, spell: Callable[[str], str], builder: GridBuilder
) -> None:
    """The cells may be wrapped over lines in any way, so only their number shows a fault."""
    height, width = header.shape
    held = np.empty(0, np.uint8)
    total, last_line = 0, header.end
    lengths: set[int] = set()
    line_count = whole_rows = 0
    odd: InputError | None = None  # the first line that is not one row
    for chunk in text.chunks_from(header.end):
        if not (lines := text.rows(chunk.lines(), " \t", re.compile(COMMENT).match)):
            continue
        fields = Fields.of(lines, " ")
        lengths.update(np.unique(fields.counts).tolist())
        line_count += len(lines)
        whole_rows += int(np.count_nonzero(fields.counts == width))
        misfits = np.flatnonzero(fields.counts != width)
        if odd is None and len(misfits):
            cause = f"the line has {fields.counts[misfits[0]]} values where ncols is {width}"
            odd = InputError(cause, lines[misfits[0]].number, 1)
        codes = builder.symbols.encode(fields.values, fields.error, spell)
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
