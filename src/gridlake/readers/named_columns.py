"""A table in CSV or Parquet, of which some columns are taken by their names."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from polars.exceptions import PanicException, PolarsError

from gridlake.base.connection import Connection, Relation
from gridlake.base.errors import InputError
from gridlake.base.text import identifier, quoted
from gridlake.readers import formats, small_tables
from gridlake.readers.delimited import no_thousands, spelled
from gridlake.readers.reading import Reading, check_size
from gridlake.readers.small_tables import SmallTable
from gridlake.readers.text import MISSING, NUMBER, Line
from gridlake.spec.column_types import cannot_be_cast_exactly, is_number
from gridlake.spec.model import Column, Model

PLACE = "place of the record"  # a column that no table is likely to have


@dataclass(frozen=True)
class Records:
    frame: pl.DataFrame  # those of the wanted columns that it has, named in lower case
    places: pl.Series  # of each record: its line, or else its number
    header_line: int | None  # None if it is no text

    def error(self, cause: str, place: int | None) -> InputError:
        """An error about one record, or with no `place` about the header."""
        if self.header_line:
            return InputError(cause, place or self.header_line)
        return InputError(f"record {place}: {cause}" if place else cause)

    def in_duckdb(self, connection: Connection) -> Relation:
        """The records, with their places in the column `PLACE`."""
        return connection.from_arrow(self.frame.with_columns(self.places.alias(PLACE)))

    def refuse_misfits(
        self, connection: Connection, rows: Relation, columns: Sequence[Column], source: str
    ) -> None:
        """Raise InputError for a value of the `rows` that its column's type cannot hold.

        `source` is the file that declares the columns.
        """
        given_types = dict(zip(rows.columns, rows.types, strict=True))
        for column in columns:
            name, kind = column.name.lower(), connection.sqltype(column.type)
            if given_types.get(name, kind) == kind:
                continue
            misfits = rows.filter(cannot_be_cast_exactly(identifier(name), kind))
            first = misfits.select(f'"{PLACE}", {identifier(name)}::varchar').order("1").limit(1)
            if misfit := first.fetchall():
                [(place, text)] = misfit
                cause = f"{name} must be {column.type}, as {source} says, and not {quoted(text)}"
                raise self.error(cause, place)


def _wanted(names: Sequence[str], table: Model, line: int | None = None) -> dict[str, int]:
    """The place among some names of each of a table's columns that is there."""
    plain = [name.strip().lower() for name in names]
    wanted = [column.name.lower() for column in table.own_columns]
    for name in wanted:
        if plain.count(name) > 1:
            raise InputError(f"it has two columns named {name}", line)
    return {name: plain.index(name) for name in wanted if name in plain}


def of_frame(rows: pl.LazyFrame, table: Model) -> Records:
    wanted = _wanted(rows.collect_schema().names(), table)
    frame = rows.select(pl.nth(place).alias(name) for name, place in wanted.items()).collect()
    return Records(frame, pl.int_range(1, frame.height + 1, eager=True), None)


def _of_text(reading: Reading, table: Model, encoding: str | None) -> Records:
    lines = small_tables.lines_of(reading, encoding)
    text_table = small_tables.find(
        lines, lambda names: 2 * len(_wanted(names, table)) > len(table.own_columns)
    )
    text_table = text_table or small_tables.find(lines, lambda names: _wanted(names, table))
    if text_table is None:
        names = ", ".join(column.name for column in table.own_columns)
        raise InputError(f"the first line must name the columns {names}", lines[0].number, 1)
    rows = list(text_table.rows())
    columns = {}
    for name, place in _wanted(text_table.names, table, text_table.header.number).items():
        texts = [fields[place] if place < len(fields) else "" for _, fields in rows]
        if (column := table.column(name)) and is_number(column.type):
            texts = [
                "" if MISSING.fullmatch(text) else as_number(text_table, line, place, text)
                for (line, _), text in zip(rows, texts, strict=True)
            ]
        columns[name] = pl.Series([text or None for text in texts], dtype=pl.String)
    places = pl.Series([line.number for line, _ in rows], dtype=pl.Int64)
    return Records(pl.DataFrame(columns), places, text_table.header.number)


def as_number(table: SmallTable, line: Line, place: int, field: str) -> str:
    """Spell the field at some place in a line with a decimal point, and with all of its digits."""
    if cause := no_thousands(field):
        raise table.error(cause, line, place)
    text = spelled(field)
    return text.replace(",", ".") if NUMBER.fullmatch(text) else text


def read(reading: Reading, table: Model, encoding: str | None) -> Records:
    if formats.own_format(reading.head()) != "parquet":
        return _of_text(reading, table, encoding)
    try:
        rows = pl.scan_parquet(reading.path, glob=False, hive_partitioning=False)
        check_size(rows.select(pl.len()).collect().item(), 1, reading.limits)
        return of_frame(rows, table)
    except (PolarsError, PanicException) as error:
        raise InputError(f"cannot read it as a Parquet table: {error}".splitlines()[0]) from error
