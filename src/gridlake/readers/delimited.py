"""Grids whose cells are separated, as spreadsheets and data frames save them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from gridlake.errors import InputError
from gridlake.readers.builder import GridBuilder
from gridlake.readers.fields import MISSING, NUMBER, Fields, split
from gridlake.readers.layout import TITLE_HINT, Layout, Spacing, commonest
from gridlake.readers.text import Chunk, quoted


def _counts_up(cells: Sequence[str], prefix: str = "") -> bool:
    """Whether the cells are 0, 1, 2... or 1, 2, 3..., each after the same prefix."""
    start = 0 if cells and cells[0] == f"{prefix}0" else 1
    return all(cell == f"{prefix}{number}" for number, cell in enumerate(cells, start))


def _is_numeric(cells: set[str]) -> bool:
    return all(NUMBER.fullmatch(cell) or MISSING.fullmatch(cell) for cell in cells)


def _looks_like_numbering(cells: Sequence[str], others: list[list[str]]) -> bool:
    """Whether cells count up, in values that the rest of the grid hardly has."""
    values = {cell for row in others for cell in row}
    if len(cells) < 2 or not values or not _counts_up(cells):
        return False
    if not any(map(NUMBER.fullmatch, values)):
        return True
    repetitive = 2 * len(values) <= sum(map(len, others))
    return len(cells) > 3 and repetitive and 2 * len(values.intersection(cells)) <= len(cells)


def _is_header(first: list[str], rest: list[list[str]]) -> bool:
    names = first[1:] if first[0] == "" else first
    values = {cell for row in rest for cell in row}
    if len(names) < 2 or not rest:
        return False
    if first[0] == "" and _counts_up(names) and _counts_up([row[0] for row in rest]):
        return True  # pandas
    prefix = names[0].rstrip("0123456789")
    if re.fullmatch(r"(?i)v|x|c|col|column|field", prefix.rstrip("_ ")):
        return _counts_up(names, prefix) and values.isdisjoint(names)
    named = not any(NUMBER.fullmatch(name) or MISSING.fullmatch(name) for name in names)
    return named and len(set(names)) == len(names) and _is_numeric(values)


def find_labels(layout: Layout) -> bool:
    """Skip a header line. Gives whether the first column holds row numbers."""
    if not layout.guessed:
        return False
    first, *rest = rows = [split(line, layout.separator) for line in layout.rows]
    if _is_header(first, rest):
        layout.skipped.append(layout.rows.pop(0))
        if first[0] == "" or len(first) == len(rest[0]) - 1:
            if _counts_up([row[0] for row in rest]):
                return True
            if any(row[0] for row in rest):
                cause = "the first column has no name, so it may hold row names; remove it"
                raise InputError(cause, layout.rows[0].number, 1)
        rows = rest
    for what, cells, others in (
        ("row", rows[0], rows[1:]),
        ("column", [row[0].rstrip(":.") for row in rows], [row[1:] for row in rows]),
    ):
        if _looks_like_numbering(cells, others):
            raise InputError(
                f"the first {what} counts {', '.join(cells[:3])} and may be labels, not cells; "
                f"remove it, or give --input-format {layout.format} to read it as cells",
                layout.rows[0].number,
                1,
            )
    return False


def _spelled(field: str) -> str:
    """A field's value. Full-width digits and a typographic minus spell ordinary numbers."""
    plain = unicodedata.normalize("NFKC", field).replace("\u2212", "-").strip()
    return plain if NUMBER.fullmatch(plain) else field.strip()


def _no_thousands(text: str) -> str | None:
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        return f"the comma in {quoted(text)} may mark thousands or decimals; write it without"
    return None


def read(layout: Layout, numbered: bool, chunks: Iterator[Chunk], builder: GridBuilder) -> None:
    separator = layout.separator
    sampled = [len(split(line, separator)) for line in layout.rows]
    width = commonest(sampled)
    hint = ""
    if layout.guessed and sampled[0] != width:
        hint = TITLE_HINT
    if layout.guessed and sum(a != b for a, b in pairwise(sampled)) > len(sampled) // 2:
        hint = f"; if {separator!r} is a cell and no separator, give --input-format chars"
    spacing = Spacing(layout.rows)
    filled = np.zeros(width, bool)
    builder.symbols.checks.append(_no_thousands)
    for chunk in chunks:
        lines = [line for line in chunk.lines() if not layout.blank(line.text)]
        if not lines:
            continue
        spacing.check([line.number for line in lines])
        fields = Fields.of(lines, separator)
        fields.require(width, hint)
        values = fields.values
        if numbered:
            values = values.scatter(pl.int_range(0, len(values), width, eager=True), "")
        codes = builder.symbols.encode(values, fields.error, _spelled).reshape(-1, width)
        filled |= codes.any(axis=0)
        builder.spool.append(codes)
    if layout.guessed and filled.any():
        used = np.flatnonzero(filled)
        builder.columns = range(int(used[0]), int(used[-1]) + 1)
        if margin := width - numbered - len(builder.columns):
            builder.notes.append(f"left out {margin} empty column(s) beside the grid")
