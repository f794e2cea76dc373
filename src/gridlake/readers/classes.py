"""A table that gives each value of a map its class, and the map that comes of it."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridlake.errors import InputError
from gridlake.options.settings import Limits
from gridlake.readers import decoding
from gridlake.readers.builder import Grid
from gridlake.readers.decoding import Line
from gridlake.readers.fields import column_of, split
from gridlake.readers.reading import Reading
from gridlake.readers.symbols import plain_number
from gridlake.readers.text import PROSE
from gridlake.terminal import quoted

_COLOUR = re.compile(r"#[0-9a-f]{3}|#[0-9a-f]{6}|[a-z]+|")


class Entry(NamedTuple):
    value: str
    name: str  # empty for no-data
    colour: str


def _header(lines: list[Line]) -> tuple[int, str, list[str]]:
    """Its place among the lines, its separator and its names. A title may stand above it."""
    for at, line in enumerate(lines[:10]):
        separator = next((each for each in "\t;,|" if each in line.text), " ")
        names = [name.lower().replace("color", "colour") for name in split(line, separator)]
        if {"value", "class"} <= set(names):
            return at, separator, names
    cause = "the first line must name the columns value and class, and optionally colour"
    raise InputError(cause, lines[0].number if lines else 1, 1)


def _entries(lines: list[Line]) -> list[Entry]:
    start, separator, names = _header(lines)
    entries: dict[str, Entry] = {}
    classes: dict[str, str] = {}
    for line in lines[start + 1 :]:
        fields = split(line, separator)
        if not any(fields) or (PROSE.match(line.text) and len(fields) != len(names)):
            continue
        if any(fields[len(names) :]):
            cause = (
                "this line has more fields than the header; quote a name that holds the separator"
            )
            raise InputError(cause, line.number, column_of(line, separator, len(names)))
        row = dict(zip(names, fields, strict=False))
        if "class" not in row and separator in ",;|":
            raise InputError(
                "this line has no class; for no-data, leave its field empty", line.number, 1
            )
        name = unicodedata.normalize("NFC", row.get("class", ""))
        entry = Entry(row.get("value", ""), name, row.get("colour", "").lower())
        if not _COLOUR.fullmatch(entry.colour):
            cause = f"{quoted(entry.colour)} is no colour; write #1c5f2c, or a name such as green"
            raise InputError(cause, line.number, column_of(line, separator, names.index("colour")))
        if not entry.value:
            raise InputError("the value is empty", line.number, 1)
        if classes.setdefault(plain_number(entry.value), name) != name:
            raise InputError(f"the value {quoted(entry.value)} has two classes", line.number, 1)
        entries.setdefault(entry.value, entry)
    if not entries:
        raise InputError("no value follows the header", lines[start].number, 1)
    return list(entries.values())


def read_classes(path: Path) -> list[Entry]:
    try:
        chunks = decoding.chunks(Reading(path, Limits()), None)
        return _entries([line for chunk in chunks for line in chunk.lines() if line.text.strip()])
    except InputError as error:
        error.file = str(path)
        raise


def _refuse_unlisted(grid: Grid, unlisted: list[int]) -> None:
    """A grid's values may include those of its labels, so the cells have the last word."""
    for top, codes in grid.pieces():
        for row, col in np.argwhere(np.isin(codes, unlisted))[:1]:
            cause = f"the value {quoted(grid.values[codes[row, col]] or '')} is not in --classes"
            raise InputError(
                f"row {top + row}, col {col}: {cause}; for no-data, list it with no class"
            )


def reclassified(grid: Grid, entries: list[Entry]) -> Grid:
    """A class with no colour of its own takes that of its first value in the map's palette."""
    names: dict[str | None, str] = {grid.spelling(each.value): each.name for each in entries}
    names[None] = ""
    if unlisted := [code for code, value in enumerate(grid.values) if value not in names]:
        _refuse_unlisted(grid, unlisted)
    classes = [names.get(value) or None for value in grid.values]
    codes = {name: code for code, name in enumerate(dict.fromkeys(classes))}
    recode = np.array([codes[name] for name in classes], np.min_scalar_type(len(codes)))
    inherited = [(each.name, grid.palette.get(grid.spelling(each.value))) for each in entries]
    colours = [*((each.name, each.colour) for each in entries), *inherited]
    return replace(
        grid,
        values=list(codes),
        recode=recode if grid.recode is None else recode[grid.recode],
        palette={name: colour for name, colour in reversed(colours) if colour and name in codes},
        nodata_doubts=[],
    )
