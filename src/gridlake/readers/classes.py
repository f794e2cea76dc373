"""Classes: the table that gives each value its own, and the values that are hardly one."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridlake.base.errors import InputError
from gridlake.base.text import counted, quoted
from gridlake.readers import rim, small_tables
from gridlake.readers.builder import Grid, plain_number
from gridlake.readers.reading import Reading, faults_in
from gridlake.readers.small_tables import SmallTable
from gridlake.readers.text import MISSING, Line, as_number
from gridlake.spec.options import Limits

_OTHERS = "*"
# The names of each column, the most certain first, in lower case and without punctuation.
_NAMES = {
    "from": ("from", "min"),
    "to": ("to", "max"),
    "value": ("value", "code", "gridcode", "classcode", "classid", "pixelvalue", "dn", "id"),
    "class": ("class", "name", "classname", "label", "category", "landcover", "description"),
    "colour": ("colour", "color", "hex", "rgb"),
    "background": ("isbackground",),  # of FRAGSTATS' .fcd
}
_FOREIGN = {
    "a QGIS colour map": r"# *QGIS|INTERPOLATION:|<!DOCTYPE qgis|<qgis",
    "a list of GRASS's reclass rules": r"[-\d*][-\d. thru]*= *(-?\d|NULL|\*)",
}
_NO_DATA = re.compile(r"n/?a|#n/a|nan|null|no[ _-]?data", re.I)
# Text and floats do not tell the type that their numbers once had. These are the largest of each.
_LARGEST = {2**bits - 1 for bits in (8, 15, 16, 31, 32)}
_ALL_NINES = {9999, 99999}
_FILLS_IN_A_CORNER = {99, 127, *range(250, 256), 999}  # elsewhere these may well be classes
_LARGEST_FLOAT32 = 3.4e38  # tools round it in different ways
_MOST_CLASSES = 150  # in a close run of numbers


class Entry(NamedTuple):
    value: str | Sequence[float]  # or the two ends of a range
    name: str | None  # empty for no-data, and None where a word stood for that
    colour: str


def _columns(names: list[str]) -> dict[str, int]:
    """The place of each column, if the names are a header."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    places: dict[str, int] = {}
    for column, spellings in _NAMES.items():
        if matches := [plain.index(spelling) for spelling in spellings if spelling in plain]:
            places[column] = matches[0]
    has_values = "value" in places or {"from", "to"} <= places.keys()
    return places if has_values and "class" in places else {}


def _colour(given: str) -> str | None:
    """As matplotlib takes it, without its opacity. None if it is no colour."""
    given = given.lower()
    if digits := re.fullmatch(r"#?([0-9a-f]{6})(?:[0-9a-f]{2})?|#([0-9a-f]{3})[0-9a-f]?", given):
        return f"#{digits[1] or digits[2]}"
    if shares := re.fullmatch(r"(?:rgba?)?\(?(\d+)[, ]+(\d+)[, ]+(\d+)(?:[, ]+[\d.]+)?\)?", given):
        numbers = list(map(int, shares.groups()))
        return f"#{bytes(numbers).hex()}" if max(numbers) < 256 else None
    return given.replace(" ", "") if re.fullmatch(r"[a-z ]*", given) else None


def _entry(table: SmallTable, line: Line, fields: list[str]) -> Entry:
    places = _columns(table.names)
    row = {column: fields[at] for column, at in places.items() if at < len(fields)}
    if "class" not in row and table.separator in ",;|":
        raise table.error("this line has no class; for no-data, leave its field empty", line, 0)
    name: str | None = unicodedata.normalize("NFC", row.get("class", ""))
    if row.get("background", "").lower() in ("true", "t", "1", "yes"):
        name = ""
    elif _NO_DATA.fullmatch(row.get("class", "")):
        name = None
    if (colour := _colour(row.get("colour", ""))) is None:
        cause = f"{quoted(row['colour'])} is no colour; write #1c5f2c, or a name such as green"
        raise table.error(cause, line, places["colour"])

    ends = [row.get("from", ""), row.get("to", "")]
    is_named_value = "value" in row and table.names[places["value"]].lower() == "value"
    if not any(ends) or (is_named_value and row["value"]):
        if not row.get("value"):
            raise table.error("the value is empty", line, places.get("value", 0))
        return Entry(row["value"], name, colour)
    if ends[0] == _OTHERS:
        return Entry(_OTHERS, name, colour)
    numbers = [as_number(end) for end in ends]
    if not numbers[0] <= numbers[1]:
        cause = "a range needs two numbers, of which `from` is not the greater"
        raise table.error(cause, line, places.get("from", 0))
    return Entry([min(max(number, -1e308), 1e308) for number in numbers], name, colour)


def _entries(lines: list[Line]) -> list[Entry]:
    if (table := small_tables.find(lines, _columns)) is None:
        cause = "the first line must name the columns value and class, and optionally colour"
        for form, start in _FOREIGN.items():
            if any(re.match(start, line.text.strip()) for line in lines[:10]):
                cause = f"this file is {form}; save it as a table of value, class and colour"
        raise InputError(cause, lines[0].number, 1)
    entries: dict[str, Entry] = {}
    classes: dict[str, str | None] = {}
    for line, fields in table.rows():
        entry = _entry(table, line, fields)
        key = str(entry.value)
        if classes.setdefault(plain_number(key), entry.name) != entry.name:
            raise InputError(f"the value {quoted(key)} has two classes", line.number, 1)
        entries.setdefault(key, entry)
    if not entries:
        raise InputError("no value follows the header", table.header.number, 1)
    return list(entries.values())


def read_classes(given: str | Mapping[str, str], encoding: str | None) -> list[Entry]:
    """Read a table of classes from a file, or from a mapping of each value to its class."""
    with faults_in(given if isinstance(given, str) else "classes"):
        if isinstance(given, str):
            reading = Reading(Path(given).expanduser(), Limits())
            entries = _entries(small_tables.lines_of(reading, encoding))
        else:
            entries = [Entry(value, name, "") for value, name in given.items()]
        if not any(entry.name for entry in entries):
            raise InputError("it gives no value a class, so every cell would be no-data")
    return entries


class Classes:
    """A table of classes, for the values of one grid."""

    def __init__(self, grid: Grid, entries: Sequence[Entry]) -> None:
        self.grid, self.entries = grid, entries
        self.by_value = {
            grid.spelling(entry.value): entry for entry in entries if isinstance(entry.value, str)
        }
        self.ranges = [
            (entry, entry.value) for entry in entries if not isinstance(entry.value, str)
        ]

    def listing(self, value: str) -> list[Entry]:
        """The entry for a value, or else those of the ranges that hold it. A `*` lists none."""
        if value in self.by_value:
            return [self.by_value[value]]
        return [entry for entry, (least, most) in self.ranges if least <= as_number(value) <= most]

    def _by_code(self) -> dict[int, Entry]:
        entries, causes = {}, {}
        for code, value in enumerate(self.grid.values[1:], 1):
            listing = self.listing(value or "")
            if len(listing) > 1:
                causes[code] = "is in two ranges of --classes, which hold both of their ends"
            elif listing or _OTHERS in self.by_value:
                entries[code] = listing[0] if listing else self.by_value[_OTHERS]
            else:
                causes[code] = "is not in --classes; for no-data, list it with no class"
        if first := self.grid.first_cell(causes):
            code, cell = first
            raise InputError(f"{cell} {causes[code]}")
        return entries

    def applied(self, notes: list[str]) -> Grid:
        """The grid with each value replaced by its class.

        A class with no colour of its own takes that of its first value in the map's palette.
        """
        grid, by_code = self.grid, self._by_code()
        classes = [
            (by_code[at].name or None) if at in by_code else None for at in range(len(grid.values))
        ]
        codes = {name: code for code, name in enumerate(dict.fromkeys(classes))}
        recode = np.array([codes[name] for name in classes], np.min_scalar_type(len(codes)))
        colours = [
            *((entry.name, entry.colour) for entry in self.entries),
            *(
                (entry.name, grid.palette.get(grid.spelling(str(entry.value))))
                for entry in self.entries
            ),
            *((classes[at], grid.palette.get(grid.values[at] or "")) for at in by_code),
        ]
        notes += [
            f"--classes: the class of {quoted(grid.values[at] or '')} is taken to mean no-data"
            for at, entry in by_code.items()
            if entry.name is None
        ][:5]
        return replace(
            grid,
            values=list(codes),
            recode=recode if grid.recode is None else recode[grid.recode],
            palette={
                name: colour
                for name, colour in reversed(colours)
                if name and colour and name in codes
            },
        )


def _is_a_mask(grid: Grid) -> bool:
    """Two values, such as 0 and 255. Beside a value such as -9999, the other is a lone class."""
    values = grid.values[1:]
    if grid.numbers or len(values) > 2 or any(as_number(value) <= -999 for value in values):
        return False
    # A few windows of a map may show only two of its many values.
    return not grid.is_cut_out or "0" in values


def _why_no_class(grid: Grid, value: str, greatest: float) -> str | None:
    number = as_number(value)
    if value in grid.transparent:
        return "is transparent in the palette"
    if grid.is_lossy:
        return "may have been changed by JPEG"
    if math.isnan(number):
        return "usually marks a missing value" if MISSING.fullmatch(value) else None
    if number < 0:
        return "is negative"
    if number >= 1e20:
        return "is far too large"
    if not number.is_integer():
        return "is a fraction, as after resampling with interpolation"
    is_greatest = number == greatest
    if value == grid.largest or (grid.largest is None and is_greatest and number in _LARGEST):
        return "is the largest of its type"
    if is_greatest and number in _ALL_NINES:
        return "is a usual fill"
    return _why_a_fill_around(grid, value, is_greatest) if grid.is_raster else None


def _why_a_fill_around(grid: Grid, value: str, is_greatest: bool) -> str | None:
    """Why a value looks like what surrounds a map that was clipped or warped."""
    corners, number = grid.corners.count(value), as_number(value)
    ends_a_count = len(grid.values) > number  # as the last of 99 numbered zones does
    if is_greatest and corners and number in _FILLS_IN_A_CORNER and not ends_a_count:
        return "is a usual fill that holds a corner of the map"
    if value == "0" and corners > 1 and not rim.has_inner_patch(grid, grid.values.index(value)):
        return f"holds {corners} corners of the map and has no patch away from the rim"
    return None


def as_a_surface(grid: Grid) -> str | None:
    """A grid's values in words, if they are those of a surface, such as heights in whole metres."""
    if not grid.numeric or len(grid.values) - 1 <= _MOST_CLASSES:
        return None
    numbers = np.fromiter(map(as_number, grid.values[1:]), float)
    least, greatest = numbers.min(), numbers.max()
    if 2 * len(numbers) <= greatest - least + 1 or (numbers != numbers.round()).any():
        return None
    return f"its {len(numbers):,} values fill most of the range from {least:.0f} to {greatest:.0f}"


def first_fill(grid: Grid, is_listed: Callable[[str], object]) -> tuple[str, str] | None:
    """The value of a raster's first cell that is an undeclared fill, and that cell in words."""
    if not grid.is_raster or _is_a_mask(grid):
        return None
    fills = [
        code
        for code, value in enumerate(grid.values)
        if value
        and (value in grid.fills or ("e+" in value and abs(as_number(value)) >= _LARGEST_FLOAT32))
        and not is_listed(value)
    ]
    if (first := grid.first_cell(fills)) is None:
        return None
    code, cell = first
    return grid.values[code] or "", cell


def doubts(grid: Grid) -> Iterator[tuple[int, str]]:
    """The code of each value that is hardly a class, and why."""
    if _is_a_mask(grid):
        return
    greatest = np.fmax.reduce(np.fromiter(map(as_number, grid.values), float))
    for code, value in enumerate(grid.values[1:], 1):
        if why := _why_no_class(grid, value or "", greatest):
            yield code, why


def first_doubt(
    grid: Grid, kind: str, is_listed: Callable[[str], object]
) -> tuple[str, str] | None:
    """The value of the first cell that is hardly a class and is not listed; and that in words."""
    why = {code: why for code, why in doubts(grid) if not is_listed(grid.values[code] or "")}
    if (first := grid.first_cell(why)) is None:
        return None
    code, cell = first
    more = f", like {counted(len(why) - 1, 'other')}" if len(why) > 1 else ""
    return grid.values[code] or "", f"{cell} {why[code]}, and so is hardly a {kind}{more}"
