"""Values of any type as JSON and back, with all their digits.

A manifest holds a decimal, and a double that JSON has no number for, as text. The column's type
says what such text stands for.
"""

import json
import math
import os
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Connection
from gridlake.base.text import identifier
from gridlake.spec.column_types import FLOATS, INTEGERS, STAND_INS, members, stand_in
from gridlake.spec.model import Column

_MAX_DECIMAL_DIGITS = 38  # in DuckDB


def plain(value: Any) -> Any:
    """Convert a value to the types that JSON has, as a manifest holds it."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal) and abs(value.adjusted()) <= _MAX_DECIMAL_DIGITS:
        return f"{value:f}"  # DuckDB cannot cast every number that has an exponent
    if isinstance(value, str | int | float | None):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def typed(value: Any, sql_type: DuckDBPyType) -> Any:
    """Convert each number in a value from JSON to the int, float or Decimal of its SQL type."""
    member_types = dict(members(sql_type))
    if value is None:
        return None
    if sql_type.id in ("list", "array"):
        return [typed(item, member_types["child"]) for item in value]
    if sql_type.id == "map":
        return {key: typed(item, member_types["value"]) for key, item in value.items()}
    if member_types:
        return {name: typed(value[name], member) for name, member in member_types.items()}
    if sql_type.id in INTEGERS:
        return int(value)
    if sql_type.id == "decimal":
        return Decimal(value)
    return float(value) if sql_type.id in FLOATS else value


def only_row(connection: Connection, rows: str, columns: Sequence[Column]) -> dict[str, Any]:
    """Fetch some columns of a table of one row, as a manifest holds them. `rows` is SQL."""
    types = {column.name: connection.sqltype(column.type) for column in columns}
    readable = STAND_INS | {"geometry": "varchar"}
    texts = (
        f"to_json({identifier(name)}::{sql_type}::{stand_in(sql_type, readable)})"
        for name, sql_type in types.items()
    )
    [row] = connection.execute(f"select {', '.join(texts)} from {rows}").fetchall()
    values = {}
    for (name, sql_type), text in zip(types.items(), row, strict=True):
        value = json.loads(text or "null", parse_float=Decimal)
        values[name] = plain(typed(value, sql_type))
    return values


def dumps(value: Any) -> str:
    """Encode a value for `--json`: NaN as null, an infinity as text, a decimal as a number."""
    if isinstance(value, Mapping):
        pairs = (f"{json.dumps(key)}: {dumps(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(dumps, value))}]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, float) and math.isnan(value):
        return "null"
    return json.dumps(plain(value))
