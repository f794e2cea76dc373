"""A case's tables as CSV files, read into the types of their columns, and written from them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from gridlake.base.connection import Connection, Relation
from gridlake.base.encoding import decoded
from gridlake.base.errors import InputError, UsageError, unknown
from gridlake.base.text import guarded, unguarded
from gridlake.engine.querying import casts_to_declared_types
from gridlake.lake import result_files
from gridlake.readers import named_columns, small_tables
from gridlake.readers.named_columns import Records
from gridlake.readers.reading import Reading, faults_in
from gridlake.readers.small_tables import SmallTable
from gridlake.readers.text import MISSING, Line, column_of
from gridlake.spec.column_types import FLOATS, is_number
from gridlake.spec.model import Column
from gridlake.spec.options import Limits

_NULL = "NULL"
_NEEDS_QUOTES = re.compile(rf'[",;\t\n\r]|^[\s#]|\s$|^$|^{_NULL}$')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

Rows = Sequence[tuple[Line, list[str]]]


@contextmanager
def as_a_mistake(path: Path) -> Iterator[None]:
    """Raise a fault in reading one of a case's files as a UsageError that names the file."""
    try:
        with faults_in(path):
            yield
    except InputError as error:
        raise UsageError(str(error)) from error


def is_blank(path: Path) -> bool:
    with as_a_mistake(path):
        return not decoded(path.read_bytes()).text.strip()


def _read_header(path: Path, columns: Sequence[Column]) -> tuple[SmallTable, list[Column]]:
    """Find the table in a file, and the column that each field of its header names."""
    by_name = {column.name.lower(): column for column in columns}
    lines = small_tables.lines_of(Reading(path, Limits()), None)
    table = small_tables.find(lines, lambda names: by_name.keys() & set(map(str.lower, names)))
    if table is None:
        names = ", ".join(column.name for column in columns)
        raise InputError(f"the first line must name some of the columns {names}", lines[0].number)
    while not table.names[-1]:  # a spreadsheet may save empty columns
        table.names.pop()
    named: list[Column] = []
    for place, name in enumerate(table.names):
        column = by_name.get(name.lower())
        if column is None:
            cause = unknown("column", name, [column.name for column in columns])
            raise table.error(cause, table.header, place)
        if column in named:
            raise table.error(f"it has two columns named {name}", table.header, place)
        named.append(column)
    return table, named


def columns_in(path: Path, columns: Sequence[Column]) -> list[Column]:
    """Those of some columns that a file's header names."""
    with as_a_mistake(path):
        return _read_header(path, columns)[1]


def _quotes_everything(table: SmallTable) -> bool:
    """Whether the program that saved the file puts any field in quotes, even an empty one."""
    return table.header.text.lstrip().startswith('"')


def _text_value(table: SmallTable, line: Line, place: int, field: str) -> str | None:
    """Quotes keep a text's spaces, and tell the empty text and the text NULL from a null."""
    in_quotes = None
    if '"' in line.text:
        in_quotes = _QUOTED.match(line.text, column_of(line, table.separator, place) - 1)
    text = in_quotes[1].replace('""', '"') if in_quotes else field
    if text in ("", _NULL) and (_quotes_everything(table) or not in_quotes):
        return None
    return unguarded(text)


def _other_value(table: SmallTable, line: Line, place: int, field: str, kind: str) -> str | None:
    field = unguarded(field)
    is_nan = kind in FLOATS and field.lower().lstrip("+-") == "nan"
    if MISSING.fullmatch(field) and not is_nan:
        return None
    return named_columns.as_number(table, line, place, field) if is_number(kind) else field


def _values(table: SmallTable, rows: Rows, place: int, column: Column) -> pl.Series:
    """One column as the texts that DuckDB casts to its values."""
    values: list[str | None] = []
    known: dict[str, str | None] = {}  # most fields come many times
    is_text = column.type.startswith(("varchar", "ENUM"))
    for line, fields in rows:
        if place >= len(fields):
            raise table.error("this line has fewer fields than the header", line, len(fields))
        field = fields[place]
        if is_text:
            values.append(_text_value(table, line, place, field))
            continue
        if field not in known:
            known[field] = _other_value(table, line, place, field, column.type)
        values.append(known[field])
    return pl.Series(column.name.lower(), values, pl.String)


def read(connection: Connection, path: Path, columns: Sequence[Column], source: str) -> Relation:
    """A file's rows, with those of the `columns` that it has. `source` is where they are declared.

    Raises UsageError, with the file and the line, for any mistake in it.
    """
    with as_a_mistake(path):
        table, named = _read_header(path, columns)
        rows = list(table.rows(with_quoted_blanks=not _quotes_everything(table)))
        frame = pl.DataFrame([_values(table, rows, *column) for column in enumerate(named)])
        lines = pl.Series([line.number for line, _ in rows], dtype=pl.Int64)
        records = Records(frame, lines, table.header.number)
        texts = records.in_duckdb(connection)
        records.refuse_misfits(connection, texts, named, source)
    return texts.select(casts_to_declared_types(named))


def _field(text: str | None) -> str:
    if text is None:
        return _NULL
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write(rows: Relation, path: Path) -> None:
    """Write rows so that `read` gives them back, in an order that stays the same."""
    texts = pl.DataFrame(rows.order("all").select("columns(*)::varchar"))
    texts = texts.select(guarded(pl.nth(place)) for place in range(texts.width))
    lines = (",".join(map(_field, row)) + "\n" for row in [rows.columns, *texts.iter_rows()])
    result_files.save_text(lines, path)
