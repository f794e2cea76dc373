"""Grids with a character to a cell."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.base.errors import InputError
from gridlake.base.text import counted
from gridlake.readers import formats
from gridlake.readers.builder import GridBuilder
from gridlake.readers.layout import CHARS_HINT, TITLE_HINT, Layout, Spacing, commonest
from gridlake.readers.reading import BLOCK, check_size
from gridlake.readers.text import Chunk, Line, Text, chunks, ragged

# What a person sees as one character: a flag, or a base with its accents, tones and joined emoji.
_MARKED = r".[\p{M}\p{Emoji_Modifier}\u{E0020}-\u{E007F}]*"
_CHARACTER = rf"\p{{Regional_Indicator}}{{2}}|{_MARKED}(?:\u200d{_MARKED})*"


def _composed(texts: list[str]) -> pl.Series:
    return pl.Series([unicodedata.normalize("NFC", text) for text in texts], dtype=pl.String)


def _characters(texts: list[str]) -> pl.Series:
    return _composed(texts).str.extract_all(_CHARACTER)


def _widths(texts: list[str]) -> list[int]:
    if all(text.isascii() for text in texts):
        return list(map(len, texts))
    return _composed(texts).str.count_matches(_CHARACTER).to_list()


def _encode(
    rows: list[str], builder: GridBuilder, locate: Callable[[str, int], InputError]
) -> NDArray[Any]:
    cells = "".join(rows)
    if cells.isascii():
        return builder.symbols.encode_bytes(cells.encode(), locate)
    return builder.symbols.encode(_characters(rows).explode(), locate, str)


@dataclass(frozen=True)
class _Outline:
    """Which lines of a file are rows, and how wide the grid is."""

    lines: range
    width: int
    odd_rows: int  # how many have another width
    has_spaces: bool
    rows_ending_in_a_space: int


def _outline(file: Iterable[Chunk]) -> _Outline:
    """Measure a whole file, since its widest row or its only space may be anywhere."""
    counts: Counter[int] = Counter()
    first = last = ending_in_a_space = 0
    has_spaces = False
    for chunk in file:
        widths = _widths(chunk.texts())
        counts.update(filter(None, widths))
        if b" " in chunk.data:
            has_spaces = True
            ending_in_a_space += chunk.data.count(b" \n")
        if any(widths):
            filled = np.flatnonzero(widths) + chunk.first
            first, last = first or int(filled[0]), int(filled[-1])
    if not counts:
        raise InputError("the file is empty", 1, 1)
    # An empty line above the grid can be a row only if there are spaces to fill it with.
    lines = range(1 if has_spaces else first, last + 1)
    width = max(counts) if has_spaces else counts.most_common(1)[0][0]
    return _Outline(lines, width, len(lines) - counts[width], has_spaces, ending_in_a_space)


def _filled_up(rows: list[str], first_line: int, outline: _Outline) -> list[str]:
    """The rows at the grid's width. A short row is an error unless spaces are cells."""
    filled = []
    for number, (row, width) in enumerate(zip(rows, _widths(rows), strict=True), first_line):
        if width != outline.width and not outline.has_spaces:
            raise ragged(width, outline.width, number, min(width, outline.width) + 1)
        filled.append(row + " " * (outline.width - width))
    return filled


def _append(rows: list[str], first_line: int, outline: _Outline, builder: GridBuilder) -> None:
    def locate(cause: str, at: int) -> InputError:
        return InputError(cause, first_line + at // outline.width, at % outline.width + 1)

    if outline.odd_rows:
        rows = _filled_up(rows, first_line, outline)
    builder.spool.append(_encode(rows, builder, locate).reshape(-1, outline.width))


def read_every_line(encoding: str | None, builder: GridBuilder) -> None:
    """Read each line as a row, and each character as a cell where it stands."""
    reading = builder.reading
    formats.refuse_foreign(reading.head())
    outline = _outline(chunks(replace(reading, notes=[]), encoding))  # the second pass takes notes
    check_size(len(outline.lines), outline.width, reading.limits)
    step = max(1, BLOCK // outline.width)  # short rows take more memory once they are filled
    for chunk in chunks(reading, encoding):
        texts = chunk.texts()
        start = max(outline.lines.start - chunk.first, 0)
        stop = min(outline.lines.stop - chunk.first, len(texts))
        for top in range(start, stop, step):
            _append(texts[top : min(top + step, stop)], chunk.first + top, outline, builder)
    if outline.odd_rows:
        reading.notes.append(f"filled {counted(outline.odd_rows, 'short row')} with spaces")
    elif outline.rows_ending_in_a_space == len(outline.lines):
        reading.notes.append("every row ends with a space, and those spaces are cells too")


class _Reader:
    """Reads a grid whose format was guessed. Spaces around its rows are a margin."""

    def __init__(self, layout: Layout, builder: GridBuilder) -> None:
        self.builder = builder
        self.first = layout.rows[0].number
        self.spacing = Spacing(layout.rows, "--input-format chars")
        texts = [line.text for line in layout.rows]
        # A spreadsheet with the whole row in one cell may quote it.
        self.quoted = all(re.fullmatch(r'\s*"[^"]+"\s*', t) for t in texts)
        self.indent = commonest(map(self._indent, texts))
        self.width = commonest(_widths([self._cells(text) for text in texts]))

    def _indent(self, text: str) -> int:
        return len(text) - len(text.lstrip()) + self.quoted

    def _cells(self, text: str) -> str:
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
        if " " in cells or "\t" in cells:
            cause = f"a space stands among the cells{hint}{CHARS_HINT}"
            raise InputError(cause, line.number, indent + cells.replace("\t", " ").index(" ") + 1)
        if width != self.width:
            column = indent + min(width, self.width) + 1
            raise ragged(width, self.width, line.number, column, hint + CHARS_HINT)
        # Pasting often loses or adds space before the first line alone.
        if indent != self.indent and line.number != self.first:
            raise InputError(
                f"this row is not indented like the others{CHARS_HINT}", line.number, 1
            )

    def general(self, lines: list[Line]) -> NDArray[Any]:
        texts = [self._cells(line.text) for line in lines]
        self.spacing.check([line.number for line in lines])
        for line, cells, width in zip(lines, texts, _widths(texts), strict=True):
            self._check(line, cells, width)

        def locate(cause: str, at: int) -> InputError:
            line = lines[at // self.width]
            return InputError(cause, line.number, self._indent(line.text) + at % self.width + 1)

        return _encode(texts, self.builder, locate)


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
