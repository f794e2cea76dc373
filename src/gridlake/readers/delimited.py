"""Grids whose cells are separated, as spreadsheets and data frames save them."""

import re
import unicodedata
from itertools import pairwise

import numpy as np

from gridlake.base.errors import InputError
from gridlake.base.terminal import counted, quoted
from gridlake.options.pipelines import GridOptions
from gridlake.readers import labels
from gridlake.readers.builder import GridBuilder
from gridlake.readers.fields import NUMBER, Fields, split
from gridlake.readers.layout import TITLE_HINT, Layout, Spacing, commonest
from gridlake.readers.text import Text


def _spelled(field: str) -> str:
    """A field's value. Full-width digits and a typographic minus spell ordinary numbers."""
    plain = unicodedata.normalize("NFKC", field).replace("\u2212", "-").strip()
    return plain if NUMBER.fullmatch(plain) else field.strip()


def _no_thousands(text: str) -> str | None:
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        return f"the comma in {quoted(text)} may mark thousands or decimals; write it without"
    return None


def _hint(layout: Layout, widths: list[int]) -> str:
    """What to add to the error for a ragged row."""
    if layout.guessed and sum(a != b for a, b in pairwise(widths)) > len(widths) // 2:
        return f"; if {layout.separator!r} is a cell and no separator, give --input-format chars"
    return TITLE_HINT if layout.guessed and widths[0] != commonest(widths) else ""


def read(text: Text, layout: Layout, options: GridOptions, builder: GridBuilder) -> None:
    found, notes = labels.find(text, layout, options), text.reading.notes
    widths = [len(split(line, layout.separator)) for line in layout.rows]
    width, hint = commonest(widths), _hint(layout, widths)
    spacing = Spacing(layout.rows, found.flags(layout.format))
    builder.symbols.checks.append(_no_thousands)
    used = np.zeros(width, bool)
    if len(found.names) == width:
        used[found.columns :] = [bool(name) for name in found.names[found.columns :]]
    for chunk in text.chunks_from(layout.rows[0].number):
        if lines := text.rows(chunk, layout.padding, layout.is_comment):
            spacing.check([line.number for line in lines])
            fields = Fields.of(lines, layout.separator)
            fields.require(width, hint)
            for column in range(min(found.columns, width)):
                fields.values.scatter(np.arange(column, len(fields.values), width), "")
            codes = builder.symbols.encode(fields.values, fields.error, _spelled).reshape(-1, width)
            used |= codes.any(axis=0)
            builder.spool.append(codes)

    builder.columns = range(found.columns, width)
    if not builder.columns:
        raise InputError("no cell follows the row labels", layout.rows[0].number, 1)
    if options.row_labels:
        notes.append("left out the row labels; if they are coordinates, no georeference is kept")
    if layout.guessed and used.any():
        first, last = np.flatnonzero(used)[[0, -1]].tolist()
        builder.columns = range(first, last + 1)
        if margin := width - found.columns - len(builder.columns):
            notes.append(f"left out {counted(margin, 'empty column')} beside the grid")
