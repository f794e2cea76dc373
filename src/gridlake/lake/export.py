"""Query results as Parquet, CSV and JSON."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import duckdb

from gridlake import spreadsheet, sql
from gridlake.errors import GridlakeError, UsageError
from gridlake.lake.catalog import Connection
from gridlake.lake.disk import replacing
from gridlake.lake.store import Lake

Relation = duckdb.DuckDBPyRelation


def _name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _columns(rows: Relation) -> Iterator[tuple[str, str, str]]:
    """Each column's position as SQL, its type, and a name that no earlier column has."""
    taken: set[str] = set()
    for place, (name, kind) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        while name.lower() in taken:
            name += "_1"
        taken.add(name.lower())
        yield f"#{place}", str(kind), name


def _lines(rows: Relation) -> Iterator[str]:
    coming = rows.iter_rows()
    while batch := list(islice(coming, 10_000)):
        yield "".join(f"{line}\n" for (line,) in batch)


def json_lines(rows: Relation) -> Iterator[str]:
    pairs = []
    for value, kind, name in _columns(rows):
        finite = f"if(isfinite({value}), {value}, null)"  # JSON has no NaN
        pairs.append(f"{sql.literal(name)}, {finite if kind in ('FLOAT', 'DOUBLE') else value}")
    return _lines(rows.project(f"json_object({', '.join(pairs)})"))


def _csv_field(text: str) -> str:
    safe = spreadsheet.guard_sql(text)
    quoted = f"""'"' || replace({safe}, '"', '""') || '"'"""
    return f"""coalesce(if(regexp_matches({text}, '^$|[",;\\t\\r\\n]'), {quoted}, {safe}), '')"""


def csv_lines(connection: Connection, rows: Relation) -> Iterator[str]:
    def line(texts: list[str]) -> str:
        return f"concat_ws(',', {', '.join(map(_csv_field, texts))})"

    body = rows.project(line([f"{value}::varchar" for value, _, _ in _columns(rows)]))
    [(header,)] = connection.execute(
        f"select {line(list(map(sql.literal, rows.columns)))}"
    ).fetchall()
    yield f"{header}\n"
    yield from _lines(body)


def check_target(lake: Lake, path: Path) -> Path:
    target = path.expanduser().resolve()
    if target.is_relative_to(lake.root):
        raise UsageError(f"{path} is inside the lake; choose a place outside {lake.root}")
    return target


def _write_parquet(rows: Relation, path: Path) -> None:
    # Parquet has no 128-bit integer, and DuckDB would silently write a sum as a double.
    def exactly(wide: str) -> None:
        casts = (
            f"{value}::{kind.replace('UHUGEINT', wide).replace('HUGEINT', wide)} as {_name(name)}"
            if "HUGEINT" in kind
            else f"{value} as {_name(name)}"
            for value, kind, name in _columns(rows)
        )
        rows.project(", ".join(casts)).write_parquet(str(path), compression="zstd")

    try:
        exactly("BIGINT")
    except duckdb.ConversionException:
        exactly("DECIMAL(38, 0)")


def save(connection: Connection, rows: Relation, target: Path, form: str) -> None:
    """Write a file as `parquet`, `csv` or `json`. It is replaced whole or not at all."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            if form == "parquet":
                _write_parquet(rows, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(
                        csv_lines(connection, rows) if form == "csv" else json_lines(rows)
                    )
    except OSError as error:
        raise GridlakeError(f"cannot write {target}: {error.strerror}") from error
