"""Writing the result of a query as Parquet, CSV or JSON, whatever types it has.

A *stand-in* is the type to which a column is cast if Parquet or polars cannot hold its own. This
module also checks where a result may go: not into the lake, and not over a run's input.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import duckdb
from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Relation
from gridlake.base.disk import replacing
from gridlake.base.errors import GridlakeError, UsageError
from gridlake.base.text import guarded, identifier, literal
from gridlake.lake.history import History
from gridlake.lake.integrity import read_run
from gridlake.lake.store import Lake, local_path
from gridlake.spec.column_types import STAND_INS, stand_in

CUT_SHORT = "it was not written whole; is the disk full?"
_ROWS_AT_ONCE = 10_000
_TEXT_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|(-?Infinity)|-?NaN')


def _columns(rows: Relation) -> Iterator[tuple[str, DuckDBPyType, str]]:
    """Yield each column's position as SQL, its type, and a name that no earlier column has."""
    taken: set[str] = set()
    for position, (name, sql_type) in enumerate(zip(rows.columns, rows.types, strict=True), 1):
        while name.lower() in taken:
            name += "_1"
        taken.add(name.lower())
        yield f"#{position}", sql_type, name


def with_stand_ins(rows: Relation, stand_ins: Mapping[str, str] = STAND_INS) -> Relation:
    """Cast the rows to types that Parquet and polars hold exactly, and make their names unique."""
    selected = (
        f"{value}::{stand_in(sql_type, stand_ins)} as {identifier(name)}"
        for value, sql_type, name in _columns(rows)
    )
    return rows.project(", ".join(selected))


def write_parquet(
    rows: Relation,
    path: Path,
    stand_ins: Mapping[str, str] = STAND_INS,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the rows straight to a Parquet file, with stand-ins for their types."""
    options = "format parquet, compression zstd"
    if metadata:
        pairs = ", ".join(f"{key}: {literal(value)}" for key, value in metadata.items())
        options += f", kv_metadata {{{pairs}}}"
    with_stand_ins(rows, stand_ins).query(
        "rows_to_write", f"copy rows_to_write to {literal(path)} ({options})"
    )


def _chunks(rows: Relation) -> Iterator[list[tuple[Any, ...]]]:
    remaining = rows.iter_rows()
    while chunk := list(islice(remaining, _ROWS_AT_ONCE)):
        yield chunk


def _as_valid_token(match: re.Match[str]) -> str:
    """Return a string as it is, an infinity as a string, and NaN as null."""
    text, infinity = match.groups()
    if text:
        return text
    return f'"{infinity}"' if infinity else "null"


def _as_valid_json(line: str) -> str:
    """Replace the NaN and infinities that DuckDB writes, but not those words within strings."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return _TEXT_OR_NOT_FINITE.sub(_as_valid_token, line)


def json_lines(rows: Relation) -> Iterator[str]:
    """Yield the rows as JSON Lines, many at a time.

    NaN is null and an infinity is text, since JSON has neither.
    """
    pairs = (f"{literal(name)}, {value}" for value, _, name in _columns(rows))
    for chunk in _chunks(rows.project(f"json_object({', '.join(pairs)})")):
        yield "".join(f"{_as_valid_json(line)}\n" for (line,) in chunk)


def _as_csv(rows: Sequence[Sequence[str | None]]) -> str:
    """Format rows of text as CSV in which a spreadsheet finds no formula to run."""
    import polars as pl  # slow to import, and only CSV needs it

    names = [str(position) for position in range(len(rows[0]))]
    texts = pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
    texts = texts.select(guarded(pl.col(name)) for name in names)
    # A spreadsheet may also split at a semicolon or a tab, and find a formula behind it.
    may_split = texts.select(pl.any_horizontal(pl.all().str.contains("[;\t]").any())).item()
    quoting: Literal["non_numeric", "necessary"] = "non_numeric" if may_split else "necessary"
    return texts.write_csv(include_header=False, quote_style=quoting)


def csv_lines(rows: Relation) -> Iterator[str]:
    """Yield the rows as CSV: the header, and then many lines at a time."""
    yield _as_csv([rows.columns])
    texts = rows.project(", ".join(f"{value}::varchar" for value, _, _ in _columns(rows)))
    yield from map(_as_csv, _chunks(texts))


def check_target(lake: Lake, path: Path) -> Path:
    """Resolve the path of an output. Raises UsageError if it is a URL or lies in the lake."""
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
    for input_history, run_id in history.runs():
        run = read_run(lake, input_history.pipeline, run_id)
        if run and run.manifest:
            files_read = lake.paths_of(run.manifest, history.ledger)  # its input
            files_read += map(lake.input_path, run.manifest.files[1:])  # and all the others
            if any(file.exists() and file.samefile(target) for file in files_read):
                raise UsageError(
                    f"{path} was read by the run {run_id}, and gridlake does not overwrite its "
                    "inputs; choose another name"
                )
    return target


@contextmanager
def replacing_output(target: Path) -> Iterator[Path]:
    """Yield a path to write to, and move it over `target` once whole. Makes missing folders."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            yield draft
    except OSError as error:
        raise GridlakeError(f"cannot write {target}: {error.strerror or error}") from error


def save_parquet(rows: Relation, target: Path, metadata: Mapping[str, str] | None = None) -> None:
    """Write a file for other tools, whole or not at all. A sum is 64 bits wide if it fits."""
    stand_ins = dict(STAND_INS)
    del stand_ins["geometry"]  # which DuckDB writes as GeoParquet
    with replacing_output(target) as draft:
        # A sum is a hugeint. Try the narrowest type for those first, and text last.
        for sum_type in ("bigint", STAND_INS["hugeint"]):
            try:
                write_parquet(rows, draft, stand_ins | {"hugeint": sum_type}, metadata)
                return
            except duckdb.ConversionException:
                draft.unlink(missing_ok=True)
        write_parquet(rows, draft, stand_ins | {"hugeint": "varchar"}, metadata)


def save_text(lines: Iterable[str], target: Path) -> None:
    """Write some text to a file as UTF-8, whole or not at all."""
    with replacing_output(target) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(lines)
