"""Writing the result of a user's query as Parquet, whatever types it has."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Relation
from gridlake.base.quoting import identifier, literal

# DuckDB would write these as a double, in whole milliseconds, or without the offset. With these
# stand-ins, a cast to the column's type gives every value back exactly.
EXACT = {
    "hugeint": "decimal(38, 0)",
    "uhugeint": "decimal(38, 0)",
    "interval": "varchar",
    "time with time zone": "varchar",
}
# And polars would not take these as they are.
FOR_POLARS = EXACT | dict.fromkeys(("enum", "uuid", "json", "bit", "bignum"), "varchar")


def _with_stand_ins(kind: DuckDBPyType, stand_ins: Mapping[str, str]) -> str:
    """A type as SQL, with some types replaced wherever they stand in it."""
    if kind.id not in ("list", "array", "map", "struct"):
        return stand_ins.get("enum" if kind.id == "enum" else str(kind).lower(), str(kind))
    children: dict[str, Any] = dict(kind.children)
    if kind.id == "array":
        del children["size"]
    inner = {name: _with_stand_ins(child, stand_ins) for name, child in children.items()}
    if kind.id == "map":
        return f"map({inner['key']}, {inner['value']})"
    if kind.id == "struct":
        return f"struct({', '.join(f'{identifier(name)} {each}' for name, each in inner.items())})"
    return f"{inner['child']}[]"


def columns(rows: Relation) -> Iterator[tuple[str, DuckDBPyType, str]]:
    """Each column's position as SQL, its type, and a name that no earlier column has."""
    taken: set[str] = set()
    for place, (name, kind) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        while name.lower() in taken:
            name += "_1"
        taken.add(name.lower())
        yield f"#{place}", kind, name


def with_stand_ins(rows: Relation, stand_ins: Mapping[str, str]) -> Relation:
    """The rows with some types in place of others."""
    selected = []
    for value, kind, name in columns(rows):
        if (stand_in := _with_stand_ins(kind, stand_ins)) != _with_stand_ins(kind, {}):
            value = f"{value}::{stand_in}"
        selected.append(f"{value} as {identifier(name)}")
    return rows.project(", ".join(selected))


def write_parquet(
    rows: Relation, path: Path, stand_ins: Mapping[str, str], metadata: Mapping[str, str]
) -> None:
    options = "format parquet, compression zstd"
    if metadata:
        pairs = ", ".join(f"{key}: {literal(value)}" for key, value in metadata.items())
        options += f", kv_metadata {{{pairs}}}"
    with_stand_ins(rows, stand_ins).query(
        "rows_to_write", f"copy rows_to_write to {literal(path)} ({options})"
    )
