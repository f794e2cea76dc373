"""Query results as Parquet, CSV and JSON."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import duckdb

from gridlake.db.connection import Relation
from gridlake.db.quoting import identifier, literal
from gridlake.errors import GridlakeError, UsageError
from gridlake.lake.disk import replacing
from gridlake.lake.location import local_path
from gridlake.lake.store import Lake

_BATCH_ROWS = 10_000


def _columns(rows: Relation) -> Iterator[tuple[str, str, str]]:
    """Each column's position as SQL, its type, and a name that no earlier column has."""
    taken: set[str] = set()
    for place, (name, kind) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        while name.lower() in taken:
            name += "_1"
        taken.add(name.lower())
        yield f"#{place}", str(kind), name


def _batches(rows: Relation) -> Iterator[list[tuple[Any, ...]]]:
    coming = rows.iter_rows()
    while batch := list(islice(coming, _BATCH_ROWS)):
        yield batch


def json_lines(rows: Relation) -> Iterator[str]:
    pairs = []
    for value, kind, name in _columns(rows):
        finite = f"if(isfinite({value}), {value}, null)"  # JSON has no NaN
        pairs.append(f"{literal(name)}, {finite if kind in ('FLOAT', 'DOUBLE') else value}")
    for batch in _batches(rows.project(f"json_object({', '.join(pairs)})")):
        yield "".join(f"{line}\n" for (line,) in batch)


def _as_csv(rows: Sequence[Sequence[str | None]]) -> str:
    import polars as pl  # slow to import, and only CSV needs it

    from gridlake import spreadsheet

    names = [str(place) for place in range(len(rows[0]))]
    texts = pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
    texts = texts.select(map(spreadsheet.guarded, names))
    # A spreadsheet may also split at a semicolon or a tab, and find a formula behind it.
    may_split = texts.select(pl.any_horizontal(pl.all().str.contains("[;\t]").any())).item()
    quoting: Literal["non_numeric", "necessary"] = "non_numeric" if may_split else "necessary"
    return texts.write_csv(include_header=False, quote_style=quoting)


def csv_lines(rows: Relation) -> Iterator[str]:
    yield _as_csv([rows.columns])
    texts = rows.project(", ".join(f"{value}::varchar" for value, _, _ in _columns(rows)))
    yield from map(_as_csv, _batches(texts))


def check_target(lake: Lake, path: Path) -> Path:
    target = local_path("the output", path).expanduser().resolve()
    if target.is_relative_to(lake.root):
        raise UsageError(f"{path} is inside the lake; choose a place outside {lake.root}")
    return target


def _write_parquet(rows: Relation, path: Path) -> None:
    # Parquet has no 128-bit integer, and DuckDB would silently write a sum as a double.
    def exactly(wide: str) -> None:
        casts = (
            f"{value}::{kind.replace('UHUGEINT', wide).replace('HUGEINT', wide)} "
            f"as {identifier(name)}"
            if "HUGEINT" in kind
            else f"{value} as {identifier(name)}"
            for value, kind, name in _columns(rows)
        )
        rows.project(", ".join(casts)).write_parquet(str(path), compression="zstd")

    try:
        exactly("BIGINT")
    except duckdb.ConversionException:
        exactly("DECIMAL(38, 0)")


def save(rows: Relation, target: Path, form: str) -> None:
    """Write a file as `parquet`, `csv` or `json`. It is replaced whole or not at all."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            if form == "parquet":
                _write_parquet(rows, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(csv_lines(rows) if form == "csv" else json_lines(rows))
    except OSError as error:
        raise GridlakeError(f"cannot write {target}: {error.strerror}") from error
