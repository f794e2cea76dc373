"""Storing a query's rows as Parquet, so that a cast to their types gives them back exactly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from gridlake.db.connection import Connection
from gridlake.db.quoting import identifier, literal

# DuckDB would write these as a double, in whole milliseconds, or without the offset.
_STAND_INS = {
    "hugeint": "decimal(38, 0)",
    "uhugeint": "decimal(38, 0)",
    "interval": "varchar",
    "time with time zone": "varchar",
}


def _storable(kind: DuckDBPyType) -> str:
    if kind.id in _STAND_INS:
        return _STAND_INS[kind.id]
    if kind.id not in ("list", "array", "map", "struct"):
        return str(kind)
    children: dict[str, Any] = dict(kind.children)
    if kind.id == "map":
        return f"map({_storable(children['key'])}, {_storable(children['value'])})"
    if kind.id == "struct":
        fields = (f"{identifier(name)} {_storable(child)}" for name, child in children.items())
        return f"struct({', '.join(fields)})"
    return f"{_storable(children['child'])}[]"


def store(connection: Connection, query: str, types: Mapping[str, str], path: Path) -> None:
    """`types` are those of the query's columns, by name."""
    casts = (
        f"{identifier(name)}::{_storable(connection.sqltype(kind))} as {identifier(name)}"
        for name, kind in types.items()
    )
    connection.execute(
        f"copy (select {', '.join(casts)} from ({query}\n)) "
        f"to {literal(path)} (format parquet, compression zstd)"
    )
