"""Grids with a character to a cell."""

import re
import unicodedata
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.readers.builder import GridBuilder
from gridlake.readers.layout import TITLE_HINT, Layout, Spacing, commonest
from gridlake.readers.text import Chunk, Line, Text, ragged

# What a person sees as one character: a flag, or a base with its accents, tones and joined emoji.
_MARKED = r".[\p{M}\p{Emoji_Modifier}\u{E0020}-\u{E007F}]*"
_CHARACTER = rf"\p{{Regional_Indicator}}{{2}}|{_MARKED}(?:\u200d{_MARKED})*"


def _characters(texts: list[str]) -> pl.Series:
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    return pl.Series(composed, dtype=pl.String).str.extract_all(_CHARACTER)


def _widths(texts: list[str]) -> list[int]:
    if all(text.isascii() for text in texts):
        return list(map(len, texts))
    return _characters(texts).list.len().to_list()


class _Reader:
    def __init__(self, layout: Layout, builder: GridBuilder) -> None:
        self.builder = builder
        self.first = layout.rows[0].number
        self.spacing = Spacing(layout.rows)
        texts = [line.text for line in layout.rows]
        self.spaces_are_cells = not layout.guessed and any(" " in text.strip() for text in texts)
        # A spreadsheet with the whole row in one cell may quote it.
        self.quoted = layout.guessed and all(re.fullmatch(r'\s*"[^"]+"\s*', t) for t in texts)
        self.indent = commonest(map(self._indent, texts))
        self.width = commonest(_widths([self._cells(text) for text in texts]))

    def _indent(self, text: str) -> int:
        return 0 if self.spaces_are_cells else len(text) - len(text.lstrip()) + self.quoted

    def _cells(self, text: str) -> str:
        if self.spaces_are_cells:
            return text
        return text.strip().strip('"') if self.quoted else text.strip()

    def plain(self, chunk: Chunk) -> NDArray[Any] | None:
        """Encode a chunk that is nothing but rows of ASCII, without splitting it into lines."""
        width, data = self.width, chunk.data
        if self.indent or len(data) % (width + 1):
            return None
        table = np.frombuffer(data, np.uint8).reshape(-1, width + 1)
        cells = table[:, :-1].tobytes()
        codes = np.frombuffer(cells, np.int8)  # bytes past ASCII are negative
        if not (table[:, -1] == 10).all() or codes.min() <= 32:
            return None
        self.spacing.check(range(chunk.first, chunk.first + len(table)))
        return self.builder.symbols.encode_bytes(
            cells, lambda cause, at: InputError(cause, chunk.first + at // width, at % width + 1)
        )

    def _check(self, line: Line, cells: str, width: int) -> None:
        hint = TITLE_HINT if line.number == self.first else ""
        indent = self._indent(line.text)
        if not self.spaces_are_cells and (" " in cells or "\t" in cells):
            cause = f"a space stands among the cells{hint or '; --input-format chars allows that'}"
            raise InputError(cause, line.number, indent + cells.replace("\t", " ").index(" ") + 1)
        if width != self.width:
            raise ragged(width, self.width, line.number, indent + min(width, self.width) + 1, hint)
        # Pasting often loses or adds space before the first line alone.
        if indent != self.indent and line.number != self.first:
            raise InputError("this row is not indented like the others", line.number, 1)

    def general(self, lines: list[Line]) -> NDArray[Any]:
        texts = [self._cells(line.text) for line in lines]
        self.spacing.check([line.number for line in lines])
        for line, cells, width in zip(lines, texts, _widths(texts), strict=True):
            self._check(line, cells, width)

        def locate(cause: str, at: int) -> InputError:
            line = lines[at // self.width]
            return InputError(cause, line.number, self._indent(line.text) + at % self.width + 1)

        if (cells := "".join(texts)).isascii():
            return self.builder.symbols.encode_bytes(cells.encode(), locate)
        return self.builder.symbols.encode(_characters(texts).explode(), locate, str)


def read(text: Text, layout: Layout, builder: GridBuilder) -> None:
    first, widths = text.sample[0], {len(row.text.strip()) for row in layout.rows}
    if first.text.startswith("!") and first not in layout.rows and len(widths) > 1:
        cause = "this is a Life pattern whose rows end early; fill them up with dots"
        raise InputError(cause, first.number, 1)
    reader = _Reader(layout, builder)
    for chunk in text.chunks_from(layout.rows[0].number):
        codes = reader.plain(chunk)
        if codes is None and (lines := text.rows(chunk.lines(), " \t", layout.is_comment)):
            codes = reader.general(lines)
        if codes is not None:
            builder.spool.append(codes.reshape(-1, reader.width))
