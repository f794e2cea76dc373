"""Writing the pipelines' tables as Parquet, and reading their parts back.

`write` writes every part of every run, on either engine, and those tables' exports. Only the result
of a user's own query, which may hold any type, is written by DuckDB: see result_files.py.
"""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from gridlake.base.connection import borrowed
from gridlake.base.errors import ModelError
from gridlake.base.text import path_list
from gridlake.lake import json_values, result_files
from gridlake.lake.records import Stamp
from gridlake.spec.model import STAMP, Model

Columns = pl.DataFrame | Mapping[str, pl.Series]

_USUAL_TYPES: dict[str, type[pl.DataType]] = {
    "integer": pl.Int32,
    "bigint": pl.Int64,
    "double": pl.Float64,
    "boolean": pl.Boolean,
    "varchar": pl.String,
}
_ROW_GROUP = 1 << 18
_FEW_ROWS = 100  # for these, starting an encoder costs more than it saves
# Text goes as codes and a dictionary, which is several times faster to write.
_STAMP_TEXT = pa.dictionary(pa.int8(), pa.large_string())
_TEXT = pa.dictionary(pa.uint32(), pa.large_string())


def has_usual_types(table: Model) -> bool:
    """Whether Python, JSON and Parquet all have its columns' types."""
    return all(column.type in _USUAL_TYPES for column in table.columns)


@cache
def types(table: Model) -> pl.Schema:
    if has_usual_types(table):
        return pl.Schema({column.name: _USUAL_TYPES[column.type] for column in table.columns})
    with borrowed() as connection:  # it knows every type, but may have to start
        return pl.DataFrame(result_files.with_stand_ins(connection.sql(table.no_rows()))).schema


@cache
def _schema(table: Model, is_part: bool) -> Any:
    """A column with no nulls is quicker to write. All parts agree on those, for other tools."""
    never_null = {*Stamp._fields, *table.not_null}
    fields = []
    for name, kind in types(table).items():
        if kind != pl.String:
            arrow_type = pl.Series(dtype=kind).to_arrow().type
        else:
            arrow_type = _STAMP_TEXT if name in Stamp._fields else _TEXT
        fields.append(pa.field(name, arrow_type, nullable=not (is_part and name in never_null)))
    return pa.schema(fields)


@lru_cache(maxsize=256)  # the stamps of a batch
def _dictionary(*texts: str) -> Any:
    # Through polars, because pyarrow's own conversions would import pandas.
    return pl.Series(texts, dtype=pl.String).to_arrow()


def _as_arrow(values: pl.Series, kind: pl.DataType, is_part: bool) -> Any:
    if kind != pl.String:
        return values.cast(kind).to_arrow()
    if not isinstance(values.dtype, pl.Enum):
        values = values.cast(pl.String)
        if len(values) == 1:  # an enum would take longer to make than the row takes to write
            code = pl.Series([None if values[0] is None else 0], dtype=pl.UInt32)
            return _coded(code.to_arrow(), _dictionary(values[0] or ""))
        values = values.cast(pl.Enum(values.unique().drop_nulls()))
    # Narrow codes are quicker to write, but the frames of an export must all have one width.
    text = values.to_arrow()
    if is_part:
        return text
    return _coded(values.to_physical().cast(pl.UInt32).to_arrow(), text.dictionary)


def _coded(codes: Any, texts: Any) -> Any:
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


def _rows(table: Model, stamp: Stamp, frame: Columns, is_part: bool) -> Any:
    """The table's columns in their declared types. A value that does not fit is an error."""
    kinds, own = types(table), []
    for column in table.own_columns:
        if column.name not in frame:
            raise ModelError(f"{table.path}: the step that writes it gave no {column.name}")
        own.append(_as_arrow(frame[column.name], kinds[column.name], is_part))
    count = len(own[0])
    zeros = pa.Array.from_buffers(pa.int8(), count, [None, pa.py_buffer(bytes(count))])
    arrays = [*(_coded(zeros, _dictionary(text)) for text in stamp), *own]
    fields = zip(_schema(table, is_part), arrays, strict=True)
    schema = pa.schema(field.with_type(array.type) for field, array in fields)
    return pa.Table.from_arrays(arrays, schema=schema)


def _quick_encodings(table: Model, rows: Any) -> dict[str, Any]:
    """Integers are written as differences, or as they are where zstd finds them repeated."""
    if rows.num_rows < _FEW_ROWS:
        return {"compression": "none", "use_dictionary": False}
    kinds = types(table)
    encodings = {name: "DELTA_BINARY_PACKED" for name, kind in kinds.items() if kind.is_integer()}
    if table.in_reading_order:
        encodings |= {"row": "PLAIN", "col": "PLAIN"}
    codecs = {column.name: "none" for column in STAMP}  # one repeated code takes a few bytes anyway
    codecs |= {column.name: "zstd" for column in table.own_columns}
    measured = list(kinds)
    has_text_values = kinds.get("value") == pl.String and "value" not in table.key
    if has_text_values and not rows["value"].null_count:
        measured.remove("value")  # its least and greatest cost much to find, and spare no scan
    return {"column_encoding": encodings, "compression": codecs, "write_statistics": measured}


def write(
    table: Model,
    frames: Iterable[tuple[Stamp, Columns]],
    path: Path,
    export_metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a part of one frame; or an export of any number, in encodings that all tools read."""
    is_part = export_metadata is None
    every = (_rows(table, stamp, frame, is_part) for stamp, frame in frames)
    texts = [name for name, kind in types(table).items() if kind == pl.String]
    options: dict[str, Any] = {"compression": "zstd", "use_dictionary": texts}
    first, schema = [], _schema(table, is_part)
    if is_part:
        first = [next(every)]
        schema = first[0].schema
        options |= _quick_encodings(table, first[0])
    with (
        pa.OSFile(os.fsencode(path), "wb") as file,
        ParquetWriter(
            file,
            schema,
            store_schema=False,  # so that every reader takes a dictionary for plain text
            write_batch_size=_ROW_GROUP,
            max_rows_per_page=_ROW_GROUP,
            **options,
        ) as writer,
    ):
        for rows in chain(first, every):
            if rows.num_rows:
                writer.write_table(rows, _ROW_GROUP)
        if export_metadata:
            writer.add_key_value_metadata(export_metadata)


def only_row(parts: list[str]) -> dict[str, Any]:
    """The own columns of a table that has one row for a run."""
    with pa.OSFile(os.fsencode(parts[0])) as file:
        row: dict[str, Any] = (
            ParquetFile(file, pre_buffer=False).read(use_threads=False).to_pylist()[0]
        )
    for column in STAMP:
        del row[column.name]
    return row


def figures(summary: Model, parts: list[str]) -> dict[str, Any]:
    """A run's summary as its manifest holds it."""
    if has_usual_types(summary):  # which spares a query
        return {name: json_values.plain(value) for name, value in only_row(parts).items()}
    with borrowed() as connection:
        rows = f"read_parquet({path_list(parts)}, hive_partitioning = false)"
        return json_values.only_row(connection, rows, summary.own_columns)


def row_count(part: Path) -> int:
    with pa.OSFile(os.fsencode(part)) as file:
        return int(ParquetFile(file).metadata.num_rows)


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


def frames(parts: list[str], columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
    for part in parts:
        with pa.OSFile(os.fsencode(part)) as file:
            reader = ParquetFile(file)
            for batch in reader.iter_batches(rows, columns=columns):
                yield pl.DataFrame(batch)


def scan(parts: list[str]) -> pl.LazyFrame:
    return pl.scan_parquet(parts, glob=False, hive_partitioning=False)
