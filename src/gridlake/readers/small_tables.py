"""Short tables that go with a map, such as its classes or its sites. They are read whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gridlake.base.errors import InputError
from gridlake.readers.reading import Reading
from gridlake.readers.text import PROSE, Line, Text, column_of, records, split


@dataclass(frozen=True)
class SmallTable:
    header: Line
    separator: str
    names: list[str]
    body: list[Line]

    def rows(self, with_quoted_blanks: bool = False) -> Iterator[tuple[Line, list[str]]]:
        """Each line that is not blank, and its fields, of which the last may be lacking."""
        for line in self.body:
            fields = split(line, self.separator)
            is_filled = any(fields) or (with_quoted_blanks and '"' in line.text)
            if is_filled and not (PROSE.match(line.text) and len(fields) != len(self.names)):
                if any(fields[len(self.names) :]):
                    cause = "this line has more fields than the header"
                    cause += "; quote a name that holds the separator"
                    raise self.error(cause, line, len(self.names))
                yield line, fields

    def error(self, cause: str, line: Line, field: int) -> InputError:
        return InputError(cause, line.number, column_of(line, self.separator, field))


def lines_of(reading: Reading, encoding: str | None) -> list[Line]:
    if reading.head().startswith(b"\x03"):
        raise InputError("this file is a .dbf table; save the table as CSV")
    text = Text(reading, encoding)
    return list(text.lines_from(text.sample[0].number))


def find(lines: list[Line], is_header: Callable[[list[str]], object]) -> SmallTable | None:
    """The table below the first line whose names will do. A title may stand above it."""
    filled = [at for at, line in enumerate(lines) if line.text.strip()]
    for at in filled[:10]:
        separator = next((mark for mark in "\t;,| " if mark in lines[at].text.strip(" ")), ",")
        coming = records(iter(lines[at:]), separator)
        header = next(coming)
        names = split(header, separator)
        if is_header(names):
            return SmallTable(header, separator, names, list(coming))
    return None
