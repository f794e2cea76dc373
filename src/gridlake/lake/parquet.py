"""Writing frames as Parquet files of a table, and reading parts back."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from gridlake.db.connection import new_connection
from gridlake.graph.model import STAMP, Model
from gridlake.lake.manifest import Stamp

Columns = pl.DataFrame | Mapping[str, pl.Series]

_USUAL_TYPES: dict[str, type[pl.DataType]] = {
    "integer": pl.Int32,
    "bigint": pl.Int64,
    "double": pl.Float64,
    "boolean": pl.Boolean,
    "varchar": pl.String,
}
_ROW_GROUP = 1 << 18
_ANY_CODES = pa.dictionary(pa.uint32(), pa.large_string(), ordered=True)
_WITH_NO_NULL_INTEGER = ("labels", "regions", "removals")
_IN_READING_ORDER = ("cells", "labels")


@cache
def types(table: Model) -> pl.Schema:
    if all(column.type in _USUAL_TYPES for column in table.columns):
        return pl.Schema({column.name: _USUAL_TYPES[column.type] for column in table.columns})
    with new_connection() as connection:  # it knows every type, but is slow to start
        return pl.DataFrame(connection.sql(table.no_rows())).schema


@lru_cache(maxsize=64)
def _dictionary(*texts: str) -> Any:
    # Through polars, because pyarrow's own conversions would import pandas.
    return pl.Series(texts, dtype=pl.String).to_arrow()


def _as_arrow(values: pl.Series, kind: pl.DataType) -> Any:
    """Text goes as codes and a dictionary, which is several times faster to write."""
    if kind != pl.String:
        return values.cast(kind).to_arrow()
    if not isinstance(values.dtype, pl.Enum):
        values = values.cast(pl.String)
        values = values.cast(pl.Enum(values.unique().drop_nulls()))
    return values.to_arrow()


def _arrays(table: Model, frame: Columns, stamp: Stamp) -> dict[str, Any]:
    """The table's columns in their declared types. A value that does not fit is an error."""
    kinds = types(table)
    own = {name: _as_arrow(frame[name], kinds[name]) for name in kinds.names()[len(STAMP) :]}
    rows = len(next(iter(own.values())))
    codes = pa.Array.from_buffers(pa.int8(), rows, [None, pa.py_buffer(bytes(rows))])
    stamped = {
        column.name: pa.DictionaryArray.from_arrays(codes, _dictionary(text), safe=False)
        for column, text in zip(STAMP, stamp, strict=True)
    }
    return stamped | own


@cache
def _quick_encodings(table: Model) -> dict[str, Any]:
    """Integers are written as differences, or as they are where zstd finds them repeated."""
    encodings = {
        name: "DELTA_BINARY_PACKED" for name, kind in types(table).items() if kind.is_integer()
    }
    if table.name in _IN_READING_ORDER:
        encodings |= {name: "PLAIN" for name in ("row", "col") if name in encodings}
    texts = [name for name, kind in types(table).items() if kind == pl.String]
    codecs = {column.name: "none" for column in STAMP}  # one repeated code takes a few bytes anyway
    codecs |= {column.name: "zstd" for column in table.own_columns}
    return {"column_encoding": encodings, "use_dictionary": texts, "compression": codecs}


@contextmanager
def _writer(schema: Any, path: Path, **options: Any) -> Iterator[Any]:
    usual = {"compression": "zstd", "write_batch_size": _ROW_GROUP, "max_rows_per_page": _ROW_GROUP}
    # Without Arrow's own schema, every reader takes a dictionary for plain text.
    with (
        pa.OSFile(os.fsencode(path), "wb") as file,
        ParquetWriter(file, schema, store_schema=False, **usual | options) as writer,
    ):
        yield writer


@cache
def _never_null(table: Model) -> set[str]:
    """Such columns are quicker to write. All parts must agree on them, for other tools' sake."""
    integers = {name for name, kind in types(table).items() if kind.is_integer()}
    if table.name not in _WITH_NO_NULL_INTEGER:
        integers &= set(table.key) - set(table.nullable)
    return integers | {column.name for column in STAMP}


def write(table: Model, frame: Columns, stamp: Stamp, path: Path) -> None:
    """Write a part of a run's table."""
    arrays = _arrays(table, frame, stamp)
    required = _never_null(table)
    schema = pa.schema(
        pa.field(name, each.type, name not in required) for name, each in arrays.items()
    )
    measured = list(arrays)
    if types(table).get("value") == pl.String and not arrays["value"].null_count:
        measured.remove("value")  # its least and greatest cost much to find, and spare no scan
    with _writer(schema, path, write_statistics=measured, **_quick_encodings(table)) as writer:
        writer.write_table(pa.Table.from_arrays(list(arrays.values()), schema=schema), _ROW_GROUP)


def write_row(table: Model, values: Mapping[str, object], stamp: Stamp, path: Path) -> None:
    """Write a run's table that has one row."""
    row = (*stamp, *(values[column.name] for column in table.own_columns))
    rows = pl.DataFrame([row], types(table), orient="row").to_arrow()
    with _writer(rows.schema, path, use_dictionary=False, compression="none") as writer:
        writer.write_table(rows)


def write_pieces(
    table: Model, pieces: Iterable[tuple[Stamp, Columns]], path: Path, metadata: dict[str, str]
) -> None:
    """Write one file for other tools, a piece at a time, in the encodings that they all read."""
    empty = _arrays(table, pl.DataFrame(schema=types(table)), Stamp("", "", ""))
    texts = _quick_encodings(table)["use_dictionary"]
    # A piece's codes are only as wide as its own dictionary needs.
    schema = pa.schema(
        (name, _ANY_CODES if name in texts and name not in Stamp._fields else each.type)
        for name, each in empty.items()
    )
    with _writer(schema, path, use_dictionary=texts) as writer:
        for stamp, frame in pieces:
            if (rows := pa.Table.from_pydict(_arrays(table, frame, stamp))).num_rows:
                writer.write_table(rows.cast(schema), _ROW_GROUP)
        writer.add_key_value_metadata(metadata)


def only_row(parts: list[str]) -> dict[str, Any]:
    """The own columns of a table that has one row for a run."""
    with pa.OSFile(os.fsencode(parts[0])) as file:
        row: dict[str, Any] = (
            ParquetFile(file, pre_buffer=False).read(use_threads=False).to_pylist()[0]
        )
    for column in STAMP:
        del row[column.name]
    return row


def extent(part: str, column: str) -> tuple[float, float]:
    """The least and the greatest value of a column of numbers, by the file's statistics."""
    with pa.OSFile(os.fsencode(part)) as file:
        metadata = ParquetFile(file).metadata
    at = metadata.schema.names.index(column)
    groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
    known = [group.column(at).statistics for group in groups if group.num_rows]
    if not all(each and each.has_min_max for each in known):
        return -math.inf, math.inf
    least = min((each.min for each in known), default=math.inf)
    return least, max((each.max for each in known), default=-math.inf)


def batches(parts: list[str], columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
    for part in parts:
        with pa.OSFile(os.fsencode(part)) as file:
            reader = ParquetFile(file)
            for batch in reader.iter_batches(rows, columns=columns):
                yield pl.DataFrame(batch)


def scan(parts: list[str]) -> pl.LazyFrame:
    return pl.scan_parquet(parts, glob=False, hive_partitioning=False)
