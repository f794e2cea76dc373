"""Short tables that go with a map, such as its classes or its sites. They are read whole."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gridlake.base.errors import InputError
from gridlake.readers import text
from gridlake.readers.reading import Reading
from gridlake.readers.text import PROSE, Line, column_of, split
from gridlake.spec.options import Limits

_FOREIGN = {
    b"PK\x03\x04": "a workbook or a zip file",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook",
    b"\x03": "a .dbf table",
}


@dataclass(frozen=True)
class SmallTable:
    header: Line
    separator: str
    names: list[str]
    body: list[Line]

    def rows(self) -> Iterator[tuple[Line, list[str]]]:
        """Each line and its fields, of which the last may be lacking."""
        for line in self.body:
            fields = split(line, self.separator)
            if any(fields) and not (PROSE.match(line.text) and len(fields) != len(self.names)):
                if any(fields[len(self.names) :]):
                    cause = "this line has more fields than the header"
                    cause += "; quote a name that holds the separator"
                    raise self.error(cause, line, len(self.names))
                yield line, fields

    def error(self, cause: str, line: Line, field: int) -> InputError:
        return InputError(cause, line.number, column_of(line, self.separator, field))


def lines_of(path: Path) -> list[Line]:
    reading = Reading(path, Limits())
    for start, kind in _FOREIGN.items():
        if reading.head().startswith(start):
            raise InputError(f"this file is {kind}; save the table as CSV")
    chunks = text.chunks(reading, None)
    return [line for chunk in chunks for line in chunk.lines() if line.text.strip()]


def _records(lines: list[Line], separator: str) -> Iterator[Line]:
    """The lines, with those joined between which a quoted field goes on. Comments stay alone."""
    at = 0
    while at < len(lines):
        rest = (lines[each].text for each in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            next(reader)
            count = 1 if PROSE.match(lines[at].text) else reader.line_num
        except csv.Error:  # splitting the line will say what is wrong with it
            count = 1
        yield Line(lines[at].number, "\n".join(line.text for line in lines[at : at + count]))
        at += count


def find(lines: list[Line], is_header: Callable[[list[str]], object]) -> SmallTable | None:
    """The table below the first line whose names will do. A title may stand above it."""
    for at, line in enumerate(lines[:10]):
        separator = next((each for each in "\t;,|" if each in line.text), " ")
        records = _records(lines[at:], separator)
        if is_header(names := split(header := next(records), separator)):
            return SmallTable(header, separator, names, list(records))
    return None
