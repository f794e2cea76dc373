"""Grids whose cells are separated, as spreadsheets save them, with or without labels."""

import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, pairwise, product, takewhile

import numpy as np

from gridlake.base.errors import InputError
from gridlake.base.text import counted, quoted
from gridlake.readers.builder import GridBuilder
from gridlake.readers.layout import CHARS_HINT, TITLE_HINT, Layout, Spacing, commonest
from gridlake.readers.text import MISSING, NUMBER, Fields, Text, are_numbers, split
from gridlake.spec.options import GridOptions

Rows = Sequence[Sequence[str]]

_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # how pandas and R head their row labels


@dataclass(frozen=True)
class Labels:
    names: list[str]  # the header's, if there is one
    columns: int  # how many of the first columns hold labels

    def flags(self, input_format: str) -> str:
        """The flags that read the grid with these labels, and with nothing else left out."""
        header = " --header" if self.names else ""
        return f"--input-format {input_format}{header}{' --row-labels' if self.columns else ''}"


def _are_names(cells: Sequence[str]) -> bool:
    is_number = any(NUMBER.fullmatch(cell) or MISSING.fullmatch(cell) for cell in cells)
    return not is_number and len(set(cells)) == len(cells)


def _without_corner(rows: Rows) -> Sequence[str]:
    """The first row, without the empty cell that stands above a column of row names."""
    first = rows[0]
    has_row_names = len(rows) > 2 and _are_names([row[0] for row in rows[1:]])
    return first[1:] if first[0] == "" and has_row_names else first


def _counts_up(cells: Sequence[str], prefix: str = "") -> bool:
    """Whether the cells are 0, 1, 2... or 1, 2, 3..., each after the same prefix."""
    start = 0 if cells and cells[0] == f"{prefix}0" else 1
    return all(cell == f"{prefix}{number}" for number, cell in enumerate(cells, start))


def _numbers(cells: Sequence[str]) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]


def _like_coordinates(numbers: Sequence[float]) -> bool:
    return all(abs(number) >= 100 or number % 1 for number in numbers)


def _steps_evenly(cells: Sequence[str]) -> bool:
    steps = [b - a for a, b in pairwise(_numbers(cells))]
    is_even = all(abs(step - steps[0]) < abs(steps[0]) / 20 for step in steps)
    return is_even and 0 < len(steps) == len(cells) - 1


def _may_be_labels(rows: Rows) -> bool:
    """Whether the first row may number, name or place the columns below it."""
    first, others = [cell.rstrip(":.") for cell in rows[0]], rows[1:]
    values = set(chain(*others))
    if len(first) < 2 or not others or _counts_up([*first, *others[0]]):
        return False
    if _counts_up(first):
        if not any(map(NUMBER.fullmatch, values)):
            return True
        if first[0] == "0":  # as pandas numbers them
            return len(first) > 2 or values.isdisjoint(first)
        is_repetitive = 2 * len(values) <= sum(map(len, others))
        return len(first) > 3 and is_repetitive and 2 * len(values & set(first)) <= len(first)

    # The first cell may be a corner, with labels below it as well as beside it.
    axis, has_corner = first[1:], not NUMBER.fullmatch(first[0])
    body = {cell for row in others for cell in row[1:]}
    if len(first) > 2 and _are_names(_without_corner(rows)) and are_numbers(body):
        return True
    if not _steps_evenly(axis) or all(map(_steps_evenly, others)):
        return False
    if _like_coordinates(_numbers(axis)) and body.isdisjoint(axis):
        return has_corner or len(axis) > 2 or _steps_evenly(first)
    other_axis = [row[0] for row in others]
    return has_corner and len(axis) > 2 and (axis[0] == "0" or _steps_evenly(other_axis))


def _may_be_names(rows: Rows) -> bool:
    """Whether the first row has words that recur nowhere, over values that repeat."""
    first, below = _without_corner(rows), [cell for row in rows[1:] for cell in row if cell]
    values = set(below)
    are_words = _are_names(first) and all(any(map(str.isalpha, cell)) for cell in first)
    are_letters = all(len(cell) == 1 for cell in (*first, *values))
    return are_words and not are_letters and values.isdisjoint(first) and len(values) < len(below)


def _may_be_points(rows: Rows) -> bool:
    """Whether three columns may be the two coordinates of each cell, and its value."""
    if len(rows) < 4 or len(rows[0]) != 3:
        return False
    xs, ys, values = (_numbers(column) for column in zip(*rows, strict=True))
    points = list(zip(xs, ys, strict=False))
    if len(set(points)) != len(rows):
        return False
    are_far = _like_coordinates(xs + ys)
    are_classes = len(set(values)) < len(rows) and set(values).isdisjoint(xs + ys)
    if are_far and set(xs).isdisjoint(ys) and (are_classes or not _like_coordinates(values)):
        return True
    # The points as they would sort if they were listed by rows or by columns, from any corner.
    scans = (
        [(x * across, y * down)[::order] for x, y in points]
        for across, down, order in product((1, -1), repeat=3)
    )
    in_order = any(scan == sorted(scan) for scan in scans)
    fill_a_grid = len(set(xs)) * len(set(ys)) <= 3 * len(points)
    return fill_a_grid and (len(rows) >= 6 or (are_far and are_classes)) and in_order


def _is_header(first: Sequence[str], rest: Rows) -> bool:
    names = list(dropwhile(_UNNAMED.fullmatch, first))
    if not rest or not names:
        return False
    if any(name.startswith("Unnamed: ") for name in first):
        return True
    if first[0] == "" and _counts_up(names) and _counts_up([row[0] for row in rest]):
        return len(names) > 1 or names == ["0"] == [rest[0][0]]  # pandas
    values, prefix = set(chain(*rest)), names[0].rstrip("0123456789")
    if re.fullmatch(r"(?i)v|x|c|col|column|field", prefix.rstrip("_ ")):
        return len(names) > 1 and _counts_up(names, prefix) and values.isdisjoint(names)
    return len(names) > 1 and _are_names(names) and are_numbers(values)


def _unnamed_columns(names: Sequence[str], rows: Rows) -> int:
    """How many of the first columns the header leaves unnamed. An empty one is only a margin."""
    if not names or not any(row[0] for row in rows):
        return 0
    if len(names) == len(rows[0]) - 1:  # R's way
        return 1
    return len(list(takewhile(_UNNAMED.fullmatch, names)))


def _doubt(labels: Labels, rows: Rows, options: GridOptions) -> str | None:
    """Why the rows cannot be taken for cells without a flag."""
    cells = [row[labels.columns :] for row in rows]
    if _may_be_points(cells):
        numbers = [str(labels.columns + place) for place in (1, 2, 3)]
        columns = shlex.quote(",".join(labels.names[-3:] or numbers))
        return f"the rows may be coordinates and a value; if so, give --columns {columns}"
    doubts = {}
    if options.header is None and not labels.names and _may_be_labels(rows):
        doubts["row"] = "--header"
    if options.row_labels is None and not labels.columns:
        is_unnamed = _unnamed_columns(rows[0] if doubts else labels.names, rows)
        if is_unnamed or _may_be_labels(list(zip(*rows, strict=True))):
            doubts["column"] = "--row-labels"
    what, flags = " and ".join(doubts), " ".join(doubts.values())
    return f"the first {what} may be labels, not cells; if so, give {flags}" if doubts else None


def _find_labels(text: Text, layout: Layout, options: GridOptions) -> Labels:
    """Take a header out of the layout's rows, and refuse a grid whose labels are in doubt."""
    rows = [split(line, layout.separator) for line in layout.rows]
    names = split(layout.header, layout.separator) if layout.header else []
    is_evident = options.header is None and layout.guessed and _is_header(rows[0], rows[1:])
    if is_evident or (options.header and not names):
        if len(rows) == 1:
            raise InputError("no row follows the header", layout.rows[0].number, 1)
        names = rows.pop(0)
        text.note_skipped([layout.rows.pop(0)])

    labels, unnamed = Labels(names, 0), _unnamed_columns(names, rows)
    are_numbered = layout.guessed and unnamed and _counts_up([row[0] for row in rows])
    if options.row_labels or (options.row_labels is None and are_numbered):
        labels = Labels(names, max(unnamed, 1))
    is_ragged = len(set(map(len, rows))) > 1  # which is refused later, with its position
    if layout.guessed and not is_ragged and (doubt := _doubt(labels, rows, options)):
        cause = f"{doubt}. If they are cells, give {labels.flags(layout.format)}"
        raise InputError(cause, layout.rows[0].number, 1)
    if layout.guessed and options.header is None and not names and _may_be_names(rows):
        cause = "the words of the first row recur nowhere, so they may name the columns; "
        cause += "if so, give --header. If they are cells, give --no-header"
        raise InputError(cause, layout.rows[0].number, 1)
    return labels


def spelled(field: str) -> str:
    """A field's value. Full-width digits and a typographic minus spell ordinary numbers."""
    plain = unicodedata.normalize("NFKC", field).replace("\u2212", "-").strip()
    return plain if NUMBER.fullmatch(plain) else field.strip()


def no_thousands(text: str) -> str | None:
    """Why a number such as 1,000 is refused: its comma is in doubt. None for any other text."""
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        return f"the comma in {quoted(text)} may mark thousands or decimals; write it without"
    return None


def _hint(layout: Layout, widths: list[int]) -> str:
    """What to add to the error for a ragged row."""
    if not layout.guessed:
        return ""
    if sum(a != b for a, b in pairwise(widths)) > len(widths) // 2:
        return f"; if {layout.separator!r} is a cell and no separator, give --input-format chars"
    hint = TITLE_HINT if widths[0] != commonest(widths) else ""
    return hint + CHARS_HINT if layout.separator == " " else hint


def read(text: Text, layout: Layout, options: GridOptions, builder: GridBuilder) -> None:
    labels, notes = _find_labels(text, layout, options), text.reading.notes
    widths = [len(split(line, layout.separator)) for line in layout.rows]
    width, hint = commonest(widths), _hint(layout, widths)
    spacing = Spacing(layout.rows, labels.flags(layout.format))
    builder.symbols.checks.append(no_thousands)
    used = np.zeros(width, bool)
    if len(labels.names) == width:
        used[labels.columns :] = [bool(name) for name in labels.names[labels.columns :]]
    for chunk in text.chunks_from(layout.rows[0].number):
        if lines := text.rows(chunk.lines(), layout.padding, layout.is_comment):
            spacing.check([line.number for line in lines])
            fields = Fields.of(lines, layout.separator)
            fields.require(width, hint)
            for column in range(min(labels.columns, width)):
                fields.values.scatter(np.arange(column, len(fields.values), width), "")
            codes = builder.symbols.encode(fields.values, fields.error, spelled).reshape(-1, width)
            used |= codes.any(axis=0)
            builder.spool.append(codes)

    builder.columns = range(labels.columns, width)
    if not builder.columns:
        raise InputError("no cell follows the row labels", layout.rows[0].number, 1)
    if options.row_labels:
        notes.append("left out the row labels; if they are coordinates, no georeference is kept")
    if layout.guessed and used.any():
        first, last = np.flatnonzero(used)[[0, -1]].tolist()
        builder.columns = range(first, last + 1)
        if margin := width - labels.columns - len(builder.columns):
            notes.append(f"left out {counted(margin, 'empty column')} beside the grid")
