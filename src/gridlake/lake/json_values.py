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

_MOST_DIGITS = 38  # of a decimal


def plain(value: Any) -> Any:
    """A value as a manifest holds it: made only of what JSON has."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal) and abs(value.adjusted()) <= _MOST_DIGITS:
        return f"{value:f}"  # DuckDB cannot cast every number that has an exponent
    if isinstance(value, str | int | float | None):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def typed(value: Any, kind: DuckDBPyType) -> Any:
    """A value from JSON, with each number in it as the int, float or Decimal of its type."""
    inner = dict(members(kind))
    if value is None:
        return None
    if kind.id in ("list", "array"):
        return [typed(item, inner["child"]) for item in value]
    if kind.id == "map":
        return {key: typed(item, inner["value"]) for key, item in value.items()}
    if inner:
        return {name: typed(value[name], member) for name, member in inner.items()}
    if kind.id in INTEGERS:
        return int(value)
    if kind.id == "decimal":
        return Decimal(value)
    return float(value) if kind.id in FLOATS else value


def only_row(connection: Connection, rows: str, columns: Sequence[Column]) -> dict[str, Any]:
    """Some columns of a table of one row, as a manifest holds them."""
    kinds = {column.name: connection.sqltype(column.type) for column in columns}
    readable = STAND_INS | {"geometry": "varchar"}
    texts = (
        f"to_json({identifier(name)}::{kind}::{stand_in(kind, readable)})"
        for name, kind in kinds.items()
    )
    [row] = connection.execute(f"select {', '.join(texts)} from {rows}").fetchall()
    return {
        name: plain(typed(json.loads(text or "null", parse_float=Decimal), kind))
        for (name, kind), text in zip(kinds.items(), row, strict=True)
    }


def dumps(value: Any) -> str:
    """A value as `--json` prints it: NaN as null, an infinity as text, a decimal as a number."""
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
