"""The result of a query as Parquet, CSV and JSON, whatever types it has."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import duckdb
from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Connection, Relation
from gridlake.base.disk import replacing
from gridlake.base.errors import GridlakeError, UsageError
from gridlake.base.text import guarded, identifier, literal
from gridlake.lake.history import History
from gridlake.lake.integrity import read_run
from gridlake.lake.store import Lake, local_path
from gridlake.spec.model import Column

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
CUT_SHORT = "it was not written whole; is the disk full?"
_ROWS_AT_ONCE = 10_000
_TEXT_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|-?(?:NaN|Infinity)')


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


def for_polars(connection: Connection, column: Column) -> str:
    """Selects a column in a type that polars takes."""
    name, kind = identifier(column.name), connection.sqltype(column.type)
    stand_in = _with_stand_ins(kind, FOR_POLARS)
    return name if stand_in == _with_stand_ins(kind, {}) else f"{name}::{stand_in} as {name}"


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


def _fetched(rows: Relation) -> Iterator[list[tuple[Any, ...]]]:
    coming = rows.iter_rows()
    while some := list(islice(coming, _ROWS_AT_ONCE)):
        yield some


def json_lines(rows: Relation) -> Iterator[str]:
    def finite(line: str) -> str:
        """JSON has no NaN. DuckDB writes one all the same, wherever it stands in a value."""
        if "NaN" not in line and "Infinity" not in line:
            return line
        return _TEXT_OR_NOT_FINITE.sub(lambda found: found[1] or "null", line)

    pairs = (f"{literal(name)}, {value}" for value, _, name in columns(rows))
    for some in _fetched(rows.project(f"json_object({', '.join(pairs)})")):
        yield "".join(f"{finite(line)}\n" for (line,) in some)


def _as_csv(rows: Sequence[Sequence[str | None]]) -> str:
    import polars as pl  # slow to import, and only CSV needs it

    names = [str(place) for place in range(len(rows[0]))]
    texts = pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
    texts = texts.select(guarded(pl.col(name)) for name in names)
    # A spreadsheet may also split at a semicolon or a tab, and find a formula behind it.
    may_split = texts.select(pl.any_horizontal(pl.all().str.contains("[;\t]").any())).item()
    quoting: Literal["non_numeric", "necessary"] = "non_numeric" if may_split else "necessary"
    return texts.write_csv(include_header=False, quote_style=quoting)


def csv_lines(rows: Relation) -> Iterator[str]:
    yield _as_csv([rows.columns])
    texts = rows.project(", ".join(f"{value}::varchar" for value, _, _ in columns(rows)))
    yield from map(_as_csv, _fetched(texts))


def check_target(lake: Lake, path: Path) -> Path:
    target = local_path("the output", path).expanduser().resolve()
    if target.is_relative_to(lake.root):
        raise UsageError(f"{path} is inside the lake; choose a place outside {lake.root}")
    return target


def check_output(lake: Lake, path: Path) -> Path:
    """Resolve the file that `-o` names, unless it lies in the lake or a run has read it."""
    target = check_target(lake, path)
    if not target.exists():
        return target
    history = History(lake)
    for own, run_id in history.runs():
        run = read_run(lake, own.pipeline, run_id)
        if run and run.manifest:
            read = lake.paths_of(run.manifest, history.ledger)
            read += map(lake.input_path, run.manifest.files[1:])
            if any(file.exists() and file.samefile(target) for file in read):
                raise UsageError(
                    f"{path} was read by the run {run_id}, and gridlake does not overwrite its "
                    "inputs; choose another name"
                )
    return target


@contextmanager
def replacing_output(target: Path) -> Iterator[Path]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            yield draft
    except OSError as error:
        raise GridlakeError(f"cannot write {target}: {error.strerror or error}") from error


def _has_intervals_that_do_not_fit(rows: Relation) -> bool:
    """Parquet's intervals have no sign, and no more than about 1,193 hours."""
    tests = [
        rf"regexp_matches({value}::varchar, '-\d|\d{{4}}:')"
        for value, kind, _ in columns(rows)
        if "INTERVAL" in str(kind)
    ]
    return bool(tests) and bool(rows.filter(" or ".join(tests)).limit(1).project("1").fetchall())


def save_parquet(rows: Relation, target: Path, metadata: Mapping[str, str] | None = None) -> None:
    """The file is replaced whole or not at all."""

    # DuckDB would write a 128-bit sum as a double, and JSON so that polars reads bytes.
    stand_ins = {"hugeint": "bigint", "uhugeint": "bigint", "json": "varchar"}
    if _has_intervals_that_do_not_fit(rows):
        stand_ins["interval"] = "varchar"
    with replacing_output(target) as draft:
        try:
            write_parquet(rows, draft, stand_ins, metadata or {})
        except duckdb.ConversionException:
            draft.unlink(missing_ok=True)
            stand_ins |= dict.fromkeys(("hugeint", "uhugeint"), "decimal(38, 0)")
            write_parquet(rows, draft, stand_ins, metadata or {})


def save_text(lines: Iterable[str], target: Path) -> None:
    """The file is replaced whole or not at all."""
    with replacing_output(target) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(lines)
