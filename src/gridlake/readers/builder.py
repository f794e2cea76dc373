"""What a grid reader fills in, and the grid that comes of it."""

import math
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake.geo.georeference import Extent, Georeference
from gridlake.readers.fields import MISSING, NUMBER, are_numbers
from gridlake.readers.reading import BLOCK, Reading
from gridlake.readers.spool import Spool
from gridlake.readers.symbols import Symbols, plain_number
from gridlake.terminal import quoted

_FLOAT32_LIMIT = float(np.finfo(np.float32).max)
_USUAL_NODATA = ("-9999", "-32768", "-3.4028235e+38")

ReadCodes = Callable[[range, range], NDArray[Any]]
"""Gives a map's codes in some rows and columns."""

Cutter = Callable[[Extent, ReadCodes, Spool], None]
"""Fills a spool with some pieces of a map, in place of the whole."""


@dataclass(frozen=True)
class Grid:
    spool: Spool
    columns: range  # those of the spool that belong to the grid
    values: list[str | None]  # by code
    recode: NDArray[Any] | None  # where several spellings are one value
    numeric: bool
    georeference: Georeference
    nodata_doubts: list[str]  # notes for a pipeline that takes --nodata
    palette: dict[str, str]  # colours by value

    @property
    def height(self) -> int:
        return self.spool.height

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def extent(self) -> Extent:
        """That of the map from which it was read."""
        return Extent(self.height, self.width, self.georeference)

    def on_the_map(self, row: int, col: int) -> tuple[int, int]:
        return row, col

    def codes(self, top: int, bottom: int) -> NDArray[Any]:
        codes = self.spool.rows(top, bottom)[:, self.columns.start : self.columns.stop]
        return codes if self.recode is None else self.recode[codes]

    def pieces(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """All its codes, some rows at a time, each with its top row."""
        step = max(1, BLOCK // self.width)
        for top in range(0, self.height, step):
            yield top, self.codes(top, min(top + step, self.height))

    def spelling(self, value: str) -> str:
        """A value from the command line, as the grid's cells would have it."""
        return _spelling(value, self.numeric)


def _spelling(value: str, numeric: bool) -> str:
    return plain_number(value) if numeric else unicodedata.normalize("NFC", value)


@dataclass
class GridBuilder:
    reading: Reading
    symbols: Symbols
    spool: Spool
    nodata: list[str] = field(default_factory=list)  # as the file itself declares it
    is_float32: bool = False
    georeference: Georeference = field(default_factory=Georeference)
    columns: range | None = None
    palette: dict[str, str] = field(default_factory=dict)
    is_in_degrees: bool = False  # its coordinates are named as longitude and latitude
    cutter: Cutter | None = None

    def _key(self, value: str, numeric: bool) -> str | float:
        """A value as it is compared with no-data: a number only as exactly as the grid's type."""
        if not numeric or not NUMBER.fullmatch(value):
            return "" if numeric and MISSING.fullmatch(value) else value
        number = float(value)
        # Tools round the largest float32, a favourite no-data value, in different ways.
        if abs(abs(number) / _FLOAT32_LIMIT - 1) < 1e-5:
            return math.copysign(_FLOAT32_LIMIT, number)
        if self.is_float32 and abs(number) < _FLOAT32_LIMIT:
            return float(np.float32(number))
        return value

    def finish(self, nodata: Sequence[str]) -> Grid:
        texts, has_fields = list(self.symbols.codes), self.reading.form["format"] != "chars"
        words = [text for text in texts if not are_numbers([text])]
        numeric = has_fields and not words
        if has_fields and words and 2 * len(words) < len(texts):
            note = f"{quoted(words[0])} is no number, so all cells are compared as text"
            self.reading.notes.append(note)

        def key_of(text: str) -> str | float:
            return self._key(_spelling(text, numeric), numeric)

        values = [_spelling(text, numeric) for text in texts]
        keys = [self._key(value, numeric) for value in values]
        absent = {"", *map(key_of, [*self.nodata, *nodata])}
        known, usual = {*keys, *map(key_of, self.nodata)}, set(map(key_of, _USUAL_NODATA))
        unused = [text for text in nodata if key_of(text) not in known]
        doubts = [f"no cell has the no-data value {quoted(text)}" for text in unused]
        codes: dict[str | None, int] = {None: 0}
        recode = []
        for value, key in zip(values, keys, strict=True):
            is_new = key not in absent and value not in codes
            if is_new and (key in usual or MISSING.fullmatch(value)):
                doubts.append(f"{value!r} counts as a value; for no-data, give --nodata {value}")
            recode.append(0 if key in absent else codes.setdefault(value, len(codes)))
        is_merged = len(codes) < len(recode)
        return Grid(
            spool=self.spool,
            columns=self.columns or range(self.spool.width),
            values=list(codes),
            recode=np.array(recode, np.min_scalar_type(len(codes))) if is_merged else None,
            numeric=numeric,
            georeference=self.georeference,
            nodata_doubts=doubts,
            palette={value: colour for value, colour in self.palette.items() if value in codes},
        )
