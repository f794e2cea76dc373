"""Writing frames as parts of a table, and reading parts back."""

import io
from functools import cache
from pathlib import Path

import polars as pl

from gridlake.db.connection import new_connection
from gridlake.graph.model import STAMP, Model
from gridlake.lake.manifest import Stamp

_USUAL_TYPES: dict[str, type[pl.DataType]] = {
    "integer": pl.Int32,
    "bigint": pl.Int64,
    "double": pl.Float64,
    "boolean": pl.Boolean,
    "varchar": pl.String,
}


@cache
def _schema(table: Model) -> pl.Schema:
    if all(column.type in _USUAL_TYPES for column in table.columns):
        return pl.Schema({column.name: _USUAL_TYPES[column.type] for column in table.columns})
    with new_connection() as connection:  # it knows every type, but is slow to start
        return pl.DataFrame(connection.sql(table.no_rows())).schema


@cache
def _plain_metadata(table: Model) -> dict[str, str]:
    empty = io.BytesIO()
    pl.DataFrame(schema=_schema(table)).write_parquet(empty)
    empty.seek(0)
    return pl.read_parquet_metadata(empty)


def constant(text: str | None, rows: int) -> pl.Series:
    """One text repeated, in the form that polars writes fastest."""
    kind = pl.Enum([] if text is None else [text])
    return pl.Series([text], dtype=kind).new_from_index(0, rows)


def write(table: Model, frame: pl.DataFrame, stamp: Stamp, path: Path) -> None:
    """Write the table's columns in their declared types. A value that does not fit is an error."""
    columns = {
        column.name: constant(text, frame.height) for column, text in zip(STAMP, stamp, strict=True)
    }
    for column in table.own_columns:
        values, kind = frame.get_column(column.name), _schema(table)[column.name]
        is_text = kind == pl.String and isinstance(values.dtype, pl.Enum)
        columns[column.name] = values if is_text else values.cast(kind)
    # An Enum is three times faster to write than a String, and is the same in Parquet. The
    # metadata has polars read it as a String, so that the parts of different runs scan together.
    pl.DataFrame(columns).write_parquet(path, compression_level=1, metadata=_plain_metadata(table))


def scan(parts: list[str]) -> pl.LazyFrame:
    return pl.scan_parquet(parts, glob=False, hive_partitioning=False)
