"""Writing the pipelines' tables as Parquet, and reading them back.

A *part* is one Parquet file of a run's table. Each row starts with the *stamp* (`run_id`, `job` and
`input`), and the rest are the table's *own* columns.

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
from gridlake.lake import json_values, result_files, views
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
_ROW_GROUP_SIZE = 1 << 18
_FEW_ROWS = 100  # for these, starting an encoder costs more than it saves
# Text goes as codes and a dictionary, which is several times faster to write.
_STAMP_TEXT = pa.dictionary(pa.int8(), pa.large_string())
_TEXT = pa.dictionary(pa.uint32(), pa.large_string())


def _has_usual_types(table: Model) -> bool:
    """Whether Python, JSON and Parquet all have its columns' types."""
    return all(column.type in _USUAL_TYPES for column in table.columns)


@cache
def types(table: Model) -> pl.Schema:
    """Return the polars type of each of a table's columns."""
    if _has_usual_types(table):
        return pl.Schema({column.name: _USUAL_TYPES[column.type] for column in table.columns})
    with borrowed() as connection:  # it knows every type, but may have to start
        return pl.DataFrame(result_files.with_stand_ins(connection.sql(table.no_rows()))).schema


@cache
def _schema(table: Model, is_part: bool) -> Any:
    """Return the Arrow schema of a table's parts, or of its export.

    A column declared not null is quicker to write. All parts agree on those, for other tools.
    """
    never_null = {*Stamp._fields, *table.not_null}
    fields = []
    for name, dtype in types(table).items():
        if dtype != pl.String:
            arrow_type = pl.Series(dtype=dtype).to_arrow().type
        elif name in Stamp._fields:
            arrow_type = _STAMP_TEXT
        else:
            arrow_type = _TEXT
        fields.append(pa.field(name, arrow_type, nullable=not (is_part and name in never_null)))
    return pa.schema(fields)


@lru_cache(maxsize=256)  # the stamps of a batch
def _dictionary(*texts: str) -> Any:
    """Return some texts as an Arrow array, for codes to refer to."""
    # Through polars, because pyarrow's own conversions would import pandas.
    return pl.Series(texts, dtype=pl.String).to_arrow()


def _as_arrow(values: pl.Series, dtype: pl.DataType, is_part: bool) -> Any:
    """Convert a column to an Arrow array of its declared type. Text is dictionary-encoded."""
    if dtype != pl.String:
        return values.cast(dtype).to_arrow()
    if not isinstance(values.dtype, pl.Enum):
        values = values.cast(pl.String)
        if len(values) == 1:  # an enum would take longer to make than the row takes to write
            code = pl.Series([None if values[0] is None else 0], dtype=pl.UInt32)
            return _dictionary_array(code.to_arrow(), _dictionary(values[0] or ""))
        values = values.cast(pl.Enum(values.unique().drop_nulls()))
    # Narrow codes are quicker to write, but the frames of an export must all have one width.
    text = values.to_arrow()
    if is_part:
        return text
    return _dictionary_array(values.to_physical().cast(pl.UInt32).to_arrow(), text.dictionary)


def _dictionary_array(codes: Any, texts: Any) -> Any:
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


def _arrow_table(table: Model, stamp: Stamp, frame: Columns, is_part: bool) -> Any:
    """Return a frame with its stamp, in the declared types. A value that does not fit raises."""
    dtypes = types(table)
    own_arrays = []
    for column in table.own_columns:
        if column.name not in frame:
            raise ModelError(f"{table.path}: the step that writes it gave no {column.name}")
        own_arrays.append(_as_arrow(frame[column.name], dtypes[column.name], is_part))
    count = len(own_arrays[0])
    zeros = pa.Array.from_buffers(pa.int8(), count, [None, pa.py_buffer(bytes(count))])
    stamp_arrays = [_dictionary_array(zeros, _dictionary(text)) for text in stamp]
    arrays = [*stamp_arrays, *own_arrays]
    fields = zip(_schema(table, is_part), arrays, strict=True)
    schema = pa.schema(field.with_type(array.type) for field, array in fields)
    return pa.Table.from_arrays(arrays, schema=schema)


def _quick_encodings(table: Model, rows: Any) -> dict[str, Any]:
    """Return the writer's options with which a part is quickest to write.

    Integers are written as differences, or as they are where zstd finds them repeated.
    """
    if rows.num_rows < _FEW_ROWS:
        return {"compression": "none", "use_dictionary": False}
    dtypes = types(table)
    encodings = {
        name: "DELTA_BINARY_PACKED" for name, dtype in dtypes.items() if dtype.is_integer()
    }
    if table.in_reading_order:
        encodings |= {"row": "PLAIN", "col": "PLAIN"}
    codecs = {column.name: "none" for column in STAMP}  # one repeated code takes a few bytes anyway
    codecs |= {column.name: "zstd" for column in table.own_columns}
    with_statistics = list(dtypes)
    has_text_values = dtypes.get("value") == pl.String and "value" not in table.key
    if has_text_values and not rows["value"].null_count:
        # Its least and greatest values cost much to find, and spare no scan.
        with_statistics.remove("value")
    return {
        "column_encoding": encodings,
        "compression": codecs,
        "write_statistics": with_statistics,
    }


def write(
    table: Model,
    frames: Iterable[tuple[Stamp, Columns]],
    path: Path,
    export_metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a table's rows to a Parquet file.

    Without `export_metadata` the file is a part, and takes one frame. With it the file is an
    export, which takes any number of frames, in encodings that all tools read.
    """
    is_part = export_metadata is None
    chunks: Iterator[Any] = (_arrow_table(table, stamp, frame, is_part) for stamp, frame in frames)
    text_columns = [name for name, dtype in types(table).items() if dtype == pl.String]
    options: dict[str, Any] = {"compression": "zstd", "use_dictionary": text_columns}
    if is_part:  # its schema and its encodings depend on its rows
        first = next(chunks)
        chunks = chain([first], chunks)
        schema = first.schema
        options |= _quick_encodings(table, first)
    else:
        schema = _schema(table, is_part)
    with (
        pa.OSFile(os.fsencode(path), "wb") as file,
        ParquetWriter(
            file,
            schema,
            store_schema=False,  # so that every reader takes a dictionary for plain text
            write_batch_size=_ROW_GROUP_SIZE,
            max_rows_per_page=_ROW_GROUP_SIZE,
            **options,
        ) as writer,
    ):
        for rows in chunks:
            if rows.num_rows:
                writer.write_table(rows, _ROW_GROUP_SIZE)
        if export_metadata:
            writer.add_key_value_metadata(export_metadata)


def only_row(parts: list[str]) -> dict[str, Any]:
    """Read the row of a table that has one for a run, without its stamp."""
    with pa.OSFile(os.fsencode(parts[0])) as file:
        rows = ParquetFile(file, pre_buffer=False).read(use_threads=False)
        row: dict[str, Any] = rows.to_pylist()[0]
    for column in STAMP:
        del row[column.name]
    return row


def read_summary(summary: Model, parts: list[str]) -> dict[str, Any]:
    """Read a run's summary, in the form in which its manifest holds it."""
    if _has_usual_types(summary):  # which spares a query
        return {name: json_values.plain(value) for name, value in only_row(parts).items()}
    with borrowed() as connection:
        rows = views.read_parquet(parts)
        return json_values.only_row(connection, rows, summary.own_columns)


def row_count(part: Path) -> int:
    """Return the number of rows in a Parquet file, from its metadata."""
    with pa.OSFile(os.fsencode(part)) as file:
        return int(ParquetFile(file).metadata.num_rows)


def value_range(part: str, column: str) -> tuple[float, float]:
    """Return the least and the greatest value of a column of numbers, by the file's statistics.

    That is (-inf, inf) if any statistics are missing, and (inf, -inf) if there are no rows.
    """
    with pa.OSFile(os.fsencode(part)) as file:
        metadata = ParquetFile(file).metadata
    index = metadata.schema.names.index(column)
    groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
    statistics = [group.column(index).statistics for group in groups if group.num_rows]
    if not all(of_group and of_group.has_min_max for of_group in statistics):
        return -math.inf, math.inf
    least = min((of_group.min for of_group in statistics), default=math.inf)
    greatest = max((of_group.max for of_group in statistics), default=-math.inf)
    return least, greatest


def frames(parts: list[str], columns: list[str], rows: int) -> Iterator[pl.DataFrame]:
    """Read some columns of some parts, as frames of at most `rows` rows."""
    for part in parts:
        with pa.OSFile(os.fsencode(part)) as file:
            reader = ParquetFile(file)
            for batch in reader.iter_batches(rows, columns=columns):
                yield pl.DataFrame(batch)


def scan(parts: list[str]) -> pl.LazyFrame:
    """Return a lazy frame of some parts, whose paths are not taken for patterns."""
    return pl.scan_parquet(parts, glob=False, hive_partitioning=False)
