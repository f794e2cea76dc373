"""What a grid reader fills in, and the grid that comes of it.

A grid's distinct values, each under a small integer code. Code 0 is no-data.
"""

import math
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake.base.text import quoted
from gridlake.geo import systems
from gridlake.geo.georeference import Extent, Georeference, in_degrees
from gridlake.readers import sidecars
from gridlake.readers.reading import BLOCK, Reading, Rows, Spool
from gridlake.readers.symbols import Numbers, Symbols
from gridlake.readers.text import MISSING, NUMBER, are_numbers, as_number
from gridlake.spec.options import GridOptions

_FLOAT32_LIMIT = float(np.finfo(np.float32).max)
_SAMPLED_CELLS = 256  # of each piece

ReadCodes = Callable[[range, range], NDArray[Any]]
"""Gives a map's codes in some rows and columns."""

Cutter = Callable[[Extent, ReadCodes, Spool], None]
"""Fills a spool with some pieces of a map, in place of the whole."""


def plain_number(text: str) -> str:
    """One spelling for each number: 1 for 1.0, 01, 1e0 and 1,0."""
    if not NUMBER.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "."))
    if number.is_finite() and number == number.to_integral_value() and number.adjusted() < 20:
        return str(int(number))
    return repr(float(number)) if abs(float(number)) < 1e20 else f"{number.normalize():e}".lower()


def exact_number(text: str) -> str:
    """As `plain_number`, unless that would drop digits."""
    plain = plain_number(text)
    if not NUMBER.fullmatch(text):
        return plain
    number = Decimal(text.replace(",", "."))
    return str(number) if number.is_finite() and number != Decimal(plain) else plain


@dataclass(frozen=True)
class Grid:
    spool: Rows
    columns: range  # those of the spool that belong to the grid
    values: list[str | None]  # by code
    recode: NDArray[Any] | None  # where several spellings are one value
    numeric: bool
    georeference: Georeference
    numbers: Numbers | None = None  # the cells that are not among the `values`, if any may be
    # The rest is what its file tells.
    unused_nodata: Sequence[str] = ()  # those that were asked for, and that no cell has
    palette: dict[str, str] = field(default_factory=dict)  # colours by value
    largest: str | None = None  # the largest value of the file's type, if that is of whole numbers
    transparent: Collection[str] = ()  # the values that are so in its palette
    is_lossy: bool = False
    is_raster: bool = False  # a raster's file, or an array with a place
    fills: Collection[str] = ()  # -9999, and the least and largest values of the file's type
    corners: Sequence[str | None] = ()  # the values at the corners of the whole map

    @property
    def height(self) -> int:
        return self.spool.height

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def extent(self) -> Extent:
        """The extent of the map from which the grid was read."""
        return Extent(self.height, self.width, self.georeference)

    @property
    def is_cut_out(self) -> bool:
        """Whether it holds only some windows of the map."""
        return False

    def on_the_map(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Some of its cells, from top to bottom, as the map's row and col."""
        return cells

    def as_spooled(self, top: int, bottom: int) -> NDArray[Any]:
        return self.spool.rows(top, bottom)[:, self.columns.start : self.columns.stop]

    def codes(self, top: int, bottom: int) -> NDArray[Any]:
        """Some rows as places among the `values`. A cell that is among the `numbers` has 0."""
        codes = self.as_spooled(top, bottom)
        if self.numbers:
            codes = codes * (codes < self.numbers.first_code)
        return codes if self.recode is None else self.recode[codes]

    def pieces(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """All its codes, some rows at a time, each with its top row."""
        step = max(1, BLOCK // self.width)
        for top in range(0, self.height, step):
            yield top, self.codes(top, min(top + step, self.height))

    def first_cell(self, sought: Collection[int]) -> tuple[int, str] | None:
        """The code of the first cell with any of some codes, and its place and value in words.

        A grid's values may include those of its labels, so the cells have the last word.
        """
        if not sought:
            return None
        is_sought = np.zeros(len(self.values), bool)
        is_sought[list(sought)] = True
        for top, codes in self.pieces():
            cells = np.argwhere(is_sought[codes])
            if len(cells):
                down, across = cells[0]
                [(row, col)] = self.on_the_map(np.array([[top + down, across]]))
                code = int(codes[down, across])
                return code, f"row {row}, col {col}: the value {quoted(self.values[code] or '')}"
        return None

    def cells_with_data(self) -> NDArray[Any]:
        """A sample from all over the map, as its col and row."""
        samples = [np.empty((0, 2), int)]
        for top, codes in self.pieces():
            if self.numbers:
                codes = codes | (self.as_spooled(top, top + len(codes)) >= self.numbers.first_code)
            if len(cells := np.argwhere(codes)):
                chosen = np.linspace(0, len(cells) - 1, _SAMPLED_CELLS).astype(int)
                samples.append(self.on_the_map(cells[chosen] + (top, 0)))
        return np.concatenate(samples)[:, ::-1]

    def spelling(self, value: str) -> str:
        """A value from the command line, as the grid's cells would have it."""
        return _spelling(value, self.numeric)


def _spelling(value: str, numeric: bool) -> str:
    return plain_number(value) if numeric else unicodedata.normalize("NFC", value)


def _decimal(number: float) -> Decimal:
    single = np.float32(number)
    return Decimal(str(single if float(single) == number else number))


def scaled(value: str, scale: float, offset: float) -> str:
    """Apply a scale and an offset to a value, if it is a finite number.

    This is done in decimals, so that 110 with a scale of 0.1 is 11, even if that was saved as a
    float32.
    """
    if not NUMBER.fullmatch(value) or not (stored := Decimal(plain_number(value))).is_finite():
        return value
    return plain_number(str(stored * _decimal(scale) + _decimal(offset)))


@dataclass
class GridBuilder:
    reading: Reading
    options: GridOptions
    symbols: Symbols
    spool: Spool
    nodata: list[str] = field(default_factory=list)  # as the file itself declares it
    is_float32: bool = False
    georeference: Georeference = field(default_factory=Georeference)
    columns: range | None = None
    palette: dict[str, str] = field(default_factory=dict)
    is_in_degrees: bool = False  # its coordinates are named as longitude and latitude
    cutter: Cutter | None = None
    largest: str | None = None
    transparent: Collection[str] = ()
    is_lossy: bool = False
    scale_and_offset: tuple[float, float] = (1, 0)
    fills: set[str] = field(default_factory=lambda: {"-9999"})
    has_type: bool = False
    corners: list[int] = field(default_factory=list)  # their codes

    def __post_init__(self) -> None:
        if self.cutter:
            self.cutter = partial(self._cut, self.cutter)

    def _cut(self, cutter: Cutter, extent: Extent, read: ReadCodes, spool: Spool) -> None:
        """Note the map's corners too, since the pieces may lack them."""
        cutter(extent, read, spool)
        self.corners = [
            read(range(row, row + 1), range(col, col + 1)).item()
            for row, col in product({0, extent.height - 1}, {0, extent.width - 1})
        ]

    def _corners(self, columns: range) -> list[int]:
        if self.cutter or self.symbols.numbers or not (self.spool.height and columns):
            return self.corners
        rows = (self.spool.rows(row, row + 1)[0] for row in {0, self.spool.height - 1})
        return [int(row[col]) for row in rows for col in {columns[0], columns[-1]}]

    def take_type(self, kind: "np.dtype[Any]") -> None:
        self.is_float32 = kind.kind == "f" and kind.itemsize == 4
        self.largest = str(np.iinfo(kind).max) if kind.kind in "iu" else None
        self.has_type = True
        if self.largest:
            self.fills |= {self.largest, str(np.iinfo(kind).min)} - {"0"}

    def markers(self) -> list[str]:
        """The values that may stand for no-data, as the file would store them."""
        scale, offset = self.scale_and_offset
        given = self.options.nodata_values
        unscaled = (repr((as_number(value) - offset) / (scale or 1)) for value in given)
        return [*self.nodata, *self.fills, *given, *unscaled]

    def settle_place(self) -> None:
        """Add what the side files and the options say to the file's own georeference."""
        place = sidecars.georeference(self.reading, self.georeference)
        if self.options.crs:
            place = replace(place, crs=systems.as_wkt(self.options.crs))
        if self.is_in_degrees:
            place = in_degrees(place)
        self.georeference = replace(place, is_planar=self.options.is_planar)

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

    def _stored_nodata(self, texts: list[str]) -> list[str]:
        """The --nodata values that are those of cells as a scaled band stores them.

        One that some cell has after scaling means that cell, and no other.
        """
        if not self.options.nodata_values:
            return []
        stored = {self._key(plain_number(text), True) for text in [*texts, *self.nodata]}
        real, as_stored = {scaled(text, *self.scale_and_offset) for text in texts}, []
        for value in self.options.nodata_values:
            number, once_scaled = plain_number(value), scaled(value, *self.scale_and_offset)
            if self._key(number, True) not in stored:
                continue
            if number not in real:
                as_stored.append(value)
            elif once_scaled != number:
                self.reading.notes.append(
                    f"--nodata {value} is taken as a scaled value; for the cells that are "
                    f"stored as {value}, give --nodata {once_scaled}"
                )
        return as_stored

    def _apply_scale(self, texts: list[str]) -> list[str]:
        """All that the file says of its values is about those that it stores."""

        def real(value: str) -> str:
            return scaled(value, *self.scale_and_offset)

        absent = {self._key(plain_number(value), True) for value in self.nodata}
        texts = [
            "" if self._key(plain_number(text), True) in absent else real(text) for text in texts
        ]
        self.nodata, self.is_float32 = [], False
        self.largest = self.largest and real(self.largest)
        self.fills = set(map(real, self.fills))
        self.transparent = set(map(real, self.transparent))
        self.palette = {real(value): colour for value, colour in self.palette.items()}
        return texts

    def finish(self) -> Grid:
        """Make the grid, with one code for all spellings of a value and 0 for all of no-data."""
        nodata = self.options.nodata_values
        texts, has_fields = list(self.symbols.codes), self.reading.form["format"] != "chars"
        words = [text for text in texts if not are_numbers([text])]
        numeric = has_fields and not words
        numbers = self.symbols.numbers
        if has_fields and words and not numbers and 2 * len(words) < len(texts):
            note = f"{quoted(words[0])} is no number, so all cells are compared as text"
            self.reading.notes.append(note)
        if self.scale_and_offset != (1, 0):
            stored = self._stored_nodata(texts)
            self.nodata += stored
            nodata = [value for value in nodata if value not in stored]
            texts = self._apply_scale(texts)

        def key_of(text: str) -> str | float:
            return self._key(_spelling(text, numeric), numeric)

        absent, known = {"", *map(key_of, [*self.nodata, *nodata])}, set(map(key_of, self.nodata))
        codes: dict[str | None, int] = {None: 0}
        recode = []
        for text in texts:
            value = _spelling(text, numeric)
            if (key := self._key(value, numeric)) in absent:
                known.add(key)
                recode.append(0)
            else:
                value = exact_number(text) if numeric and self.symbols.keeps_all_digits else value
                recode.append(codes.setdefault(value, len(codes)))
        is_merged = len(codes) < len(recode)
        values, columns = list(codes), self.columns or range(self.spool.width)
        is_raster = self.reading.form["format"] in ("geotiff", "raster", "esri") or (
            self.has_type and self.georeference.transform is not None
        )
        scale, offset = map(_decimal, self.scale_and_offset)
        return Grid(
            spool=self.spool,
            columns=columns,
            values=values,
            recode=np.array(recode, np.min_scalar_type(len(codes))) if is_merged else None,
            numeric=numeric,
            georeference=self.georeference,
            numbers=numbers and replace(numbers, scale_and_offset=(scale, offset)),
            unused_nodata=[text for text in nodata if key_of(text) not in known],
            palette={value: colour for value, colour in self.palette.items() if value in codes},
            largest=self.largest,
            transparent=self.transparent,
            is_lossy=self.is_lossy,
            is_raster=is_raster,
            fills=self.fills,
            corners=[values[recode[code]] for code in self._corners(columns)],
        )
