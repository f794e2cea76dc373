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


def with_stand_ins(kind: DuckDBPyType, stand_ins: Mapping[str, str]) -> str:
    """A type as SQL, with some types replaced wherever they stand in it."""
    if kind.id not in ("list", "array", "map", "struct"):
        return stand_ins.get(str(kind).lower(), str(kind))
    children: dict[str, Any] = dict(kind.children)
    if kind.id == "array":
        del children["size"]
    inner = {name: with_stand_ins(child, stand_ins) for name, child in children.items()}
    if kind.id == "map":
        return f"map({inner['key']}, {inner['value']})"
    if kind.id == "struct":
        return f"struct({', '.join(f'{identifier(name)} {each}' for name, each in inner.items())})"
    return f"{inner['child']}[]"


def store(connection: Connection, query: str, types: Mapping[str, str], path: Path) -> None:
    """`types` are those of the query's columns, by name."""
    casts = (
        f"{identifier(name)}::{with_stand_ins(connection.sqltype(kind), _STAND_INS)} "
        f"as {identifier(name)}"
        for name, kind in types.items()
    )
    connection.execute(
        f"copy (select {', '.join(casts)} from ({query}\n)) "
        f"to {literal(path)} (format parquet, compression zstd)"
    )
