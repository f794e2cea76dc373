"""What a grid reader fills in, and the grid that comes of it."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridlake.options.settings import Limits
from gridlake.readers.fields import MISSING, NUMBER
from gridlake.readers.spool import Spool
from gridlake.readers.symbols import Symbols, plain_number
from gridlake.readers.text import quoted

TRANSFORM = ("origin_x", "origin_y", "x_per_col", "y_per_col", "x_per_row", "y_per_row")
_FLOAT32_LIMIT = 3.4028234e38


@dataclass(frozen=True)
class Georeference:
    transform: tuple[float, ...] | None = None  # in the order of TRANSFORM
    crs: str | None = None

    @property
    def unit(self) -> str | None:
        """The unit of the map's axes, which well-known text names last."""
        horizontal = re.split(r"VERT_?CR?S\[", self.crs or "")[0]
        units = re.findall(r'UNIT\[\s*"([^"]+)"', horizontal)
        if not units or self.transform is None:
            return None
        name = units[-1].lower()
        return {"meter": "metre", "m": "metre", "degree": "degree"}.get(name, units[-1])

    def columns(self) -> dict[str, Any]:
        numbers = dict(zip(TRANSFORM, self.transform or [None] * 6, strict=True))
        return {"crs": self.crs, "map_unit": self.unit, **numbers}


@dataclass(frozen=True)
class Grid:
    spool: Spool
    columns: range  # those of the spool that belong to the grid
    values: list[str | None]  # by code
    recode: NDArray[Any] | None  # where several spellings are one value
    numeric: bool
    georeference: Georeference

    @property
    def height(self) -> int:
        return self.spool.height

    @property
    def width(self) -> int:
        return len(self.columns)

    def codes(self, top: int, bottom: int) -> NDArray[Any]:
        codes = self.spool.rows(top, bottom)[:, self.columns.start : self.columns.stop]
        return codes if self.recode is None else self.recode[codes]

    def spelling(self, value: str) -> str:
        """A value from the command line, as the grid's cells would have it."""
        return plain_number(value) if self.numeric else value


@dataclass
class GridBuilder:
    limits: Limits
    symbols: Symbols
    spool: Spool
    form: dict[str, Any]
    notes: list[str]
    nodata: list[str] = field(default_factory=list)
    georeference: Georeference = Georeference()
    columns: range | None = None

    def finish(self) -> Grid:
        words, fields = self.symbols.words(), self.form["format"] != "chars"
        numeric = fields and not words
        if fields and words and 2 * len(words) < len(self.symbols.codes):
            self.notes.append(f"{quoted(words[0])} is no number, so all cells are compared as text")
        absent = {"", *(map(plain_number, self.nodata) if numeric else self.nodata)}
        # Tools round the largest float32, a favourite no-data value, in different ways.
        extremes = {text[0] == "-" for text in absent if numeric and _is_extreme(text)}
        codes: dict[str | None, int] = {None: 0}
        recode = []
        for text in self.symbols.codes:
            value = plain_number(text) if numeric else text
            missing = value in absent or (numeric and bool(MISSING.fullmatch(text)))
            if missing or (extremes and _is_extreme(value) and (value[0] == "-") in extremes):
                recode.append(0)
            else:
                recode.append(codes.setdefault(value, len(codes)))
        merged = len(codes) < len(recode)
        return Grid(
            spool=self.spool,
            columns=self.columns or range(self.spool.width),
            values=list(codes),
            recode=np.array(recode, np.min_scalar_type(len(codes))) if merged else None,
            numeric=numeric,
            georeference=self.georeference,
        )


def _is_extreme(text: str) -> bool:
    return bool(NUMBER.fullmatch(text)) and abs(abs(float(text)) / _FLOAT32_LIMIT - 1) < 1e-5
