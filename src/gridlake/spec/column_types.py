"""DuckDB's types: which a file can hold, and which stand in for the others."""

from collections.abc import Callable, Iterator, Mapping

from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError
from gridlake.base.text import identifier
from gridlake.spec.model import Model

INTEGERS = tuple(
    f"{sign}{name}"
    for sign in ("", "u")
    for name in ("tinyint", "smallint", "integer", "bigint", "hugeint")
)
FLOATS = ("float", "double")
_COARSE_TIMES = ("date", "timestamp_s", "timestamp_ms")

STAND_INS = {
    "hugeint": "decimal(38, 0)",  # DuckDB would write a double. A sum stays a number
    "uhugeint": "varchar",  # a hash may have 39 digits
    "interval": "varchar",  # Parquet's has no sign and no microseconds, and polars cannot read it
    "time": "varchar",  # Arrow has no 24:00:00
    "time_ns": "varchar",
    "time with time zone": "varchar",  # Parquet has no offset
    "timestamp_s": "timestamp",  # polars has no such unit
    "geometry": "blob",  # WKB
    **dict.fromkeys(("enum", "uuid", "json", "bit", "bignum"), "varchar"),  # polars reads bytes
}
"""What is written to Parquet, and handed to polars, in place of a type.

A cast to the type gives every value back exactly.
"""

NOT_IN_PARQUET = ("variant", "type")
NOT_IN_POLARS = (*NOT_IN_PARQUET, "union")

Replace = Callable[[DuckDBPyType], str | None]


def members(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    """Return the names and types of what a nested type holds. A tuple's are named as in Parquet."""
    if kind.id not in ("list", "array", "map", "struct", "tuple", "union"):
        return []
    children = [(name, child) for name, child in kind.children if isinstance(child, DuckDBPyType)]
    if kind.id == "tuple":
        return [(f"element{place}", child) for place, (_, child) in enumerate(children, 1)]
    return children[1:] if kind.id == "union" else children  # a union's first is its tag


def nested_types(kind: DuckDBPyType) -> Iterator[DuckDBPyType]:
    """Yield a type, and all that it holds at any depth."""
    yield kind
    for _, member in members(kind):
        yield from nested_types(member)


def replaced(kind: DuckDBPyType, replace: Replace) -> str:
    """Return a type as SQL, with each plain type in it replaced by what `replace` gives, if any.

    An array becomes a list, because pyarrow cannot read a null array that DuckDB has written.
    """
    inner = {name: replaced(member, replace) for name, member in members(kind)}
    if not inner:
        return replace(kind) or str(kind)
    if kind.id in ("list", "array"):
        return f"{inner['child']}[]"
    if kind.id == "map":
        return f"map({inner['key']}, {inner['value']})"
    fields = ", ".join(f"{identifier(name)} {member}" for name, member in inner.items())
    return f"union({fields})" if kind.id == "union" else f"struct({fields})"


def stand_in(kind: DuckDBPyType, stand_ins: Mapping[str, str] = STAND_INS) -> str:
    """Return the type in which a value is written to a file, as SQL."""

    def look_up(plain: DuckDBPyType) -> str | None:
        return stand_ins.get("json" if str(plain) == "JSON" else plain.id)

    return replaced(kind, look_up)


def _cannot_be_kept(kind: DuckDBPyType) -> bool:
    """Whether no table can have a type.

    DuckDB cannot save a catalog with a coordinate system in it, nor write an empty struct.
    """
    return str(kind).startswith("GEOMETRY(") or (kind.id == "struct" and not kind.children)


def refuse_types(connection: Connection, model: Model, refused: tuple[str, ...]) -> None:
    """Raise ModelError for a column that no table can have, or with a `refused` type in it."""
    for column in model.columns:
        if column.type == "aggregate_state" or any(
            _cannot_be_kept(kind) or kind.id in refused
            for kind in nested_types(connection.sqltype(column.type))
        ):
            raise ModelError(
                f"{model.path}: {column.name} is a {column.type}, which cannot be stored; "
                "cast it to one type, such as varchar"
            )


def is_number(kind: str) -> bool:
    """Whether a column's type is an integer, a float or a decimal."""
    return kind in (*INTEGERS, *FLOATS) or kind.startswith("decimal")


def check_grid_columns(table: Model) -> None:
    """Raise ModelError unless a table's `row`, `col` and any `value` can be those of a grid."""
    for name in ("row", "col"):
        column = table.column(name)
        if column and column.type not in INTEGERS:
            raise ModelError(f"{table.path}: {name} must be an integer, and is a {column.type}")
    value = table.column("value")
    if value is None:
        return
    other_plain_types = ("varchar", "ENUM", "boolean", "date")
    is_plain = is_number(value.type) or value.type.startswith(other_plain_types)
    is_a_list = value.type.endswith("]")
    if not is_plain or is_a_list:
        raise ModelError(
            f"{table.path}: a cell's value must be a number, text, a boolean or a date, "
            f"and is a {value.type}"
        )


def _as_text(kind: DuckDBPyType) -> str | None:
    """Return `varchar` for a type to which a cast may round, and None for any other."""
    return "varchar" if _with_more_digits(kind) else None


def _with_more_range(kind: DuckDBPyType) -> str | None:
    """Return a type that holds larger values than `kind`, if there is one."""
    if kind.id in (*INTEGERS, "decimal"):
        return "double"
    return "timestamp" if kind.id in _COARSE_TIMES else None


def _with_more_digits(kind: DuckDBPyType) -> str | None:
    """Return a type that holds finer fractions than `kind`, if there is one."""
    if kind.id == "decimal":
        scale = int(str(dict(kind.children)["scale"]))
        return f"decimal(38, {min(scale + 10, 38)})"
    if kind.id in INTEGERS:
        return "decimal(38, 10)"
    if kind.id in (*_COARSE_TIMES, "timestamp"):
        return "timestamp_ns"
    return {"time": "time_ns", "timestamp with time zone": "timestamptz_ns"}.get(kind.id)


def is_rounded(value: str, kind: DuckDBPyType) -> str:
    """Return SQL that tells whether a cast to `kind` would drop digits of a number or of a time.

    It compares the value before and after the cast in two finer types, since none has both all the
    digits and all the range. Both go there by their text, so that the double 0.1 is the decimal
    0.1. A float or a double may always round.
    """
    text = replaced(kind, _as_text)
    finer_types = (replaced(kind, _with_more_range), replaced(kind, _with_more_digits))
    tests = []
    for finer in dict.fromkeys(finer_types):
        before, after = (
            f"try_cast(try_cast({side} as {text}) as {finer})"
            for side in (value, f"{value}::{kind}")
        )
        tests.append(f"{before} is distinct from {after}")
    return f"({' or '.join(tests)})"


def cannot_be_cast_exactly(value: str, kind: DuckDBPyType) -> str:
    """Return SQL that tells whether a cast of a value to `kind` would fail, or lose digits."""
    cannot_be_cast = f"try_cast({value} as {kind}) is null"
    return f"case when {cannot_be_cast} then {value} is not null else {is_rounded(value, kind)} end"
