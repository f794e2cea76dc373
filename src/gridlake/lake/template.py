"""The template from which a catalog starts: each table's view with its comments, and no runs.

DuckDB takes longer to comment on the built-ins' columns than gridlake takes for a small run, and
it forgets a view's comments when the view is replaced. So a view is made once. It runs the query
that a macro gives as text, and a catalog replaces only that macro: see `views.set_query`.

The built-ins' views are kept in template.duckdb, which `make generate` writes by running this
module. That file is only a cache: it is ignored as soon as a table, a column or a comment differs.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import duckdb

from gridlake.base.connection import Connection, new_connection
from gridlake.base.text import identifier, literal
from gridlake.lake import views
from gridlake.lake.records import digest
from gridlake.spec import builtin
from gridlake.spec.model import PROJECT_SCHEMA, Model, Pipeline
from gridlake.sql import ROOT

BUILT_INS = Path(__file__).with_name("template.duckdb")
# DuckDB 1.x can open this. It is written aside, and so needs no log to recover from.
_FILE_OPTIONS = "storage_version 'v1.0.0', block_size 16384, recovery_mode no_wal_writes"
_MAX_CACHED_TEMPLATES = 16

# The bytes of the templates that this process has made, by their `additions` to the built-ins.
_cached_templates: dict[tuple[str, ...], bytes] = {}


def _empty_view(table: Model) -> Iterator[str]:
    """Yield the statements that make a table's view, with its comments and no rows."""
    yield views.set_query(table, table.no_rows())
    yield views.create_indirect(table)
    yield from views.comments(table)


def _empty_schema(pipeline: Pipeline) -> Iterator[str]:
    """Yield the statements that make a pipeline's schema, with an empty view of each table."""
    yield f"create schema {identifier(pipeline.name)}"
    for table in pipeline.tables.values():
        yield from _empty_view(table)


@cache
def _built_in_statements() -> str:
    """Return the SQL that makes the views of the lake's own tables and of the built-ins."""
    statements = [f"create schema {name}" for name in ("internal", PROJECT_SCHEMA)]
    statements.append((ROOT / "internal" / "manifests.sql").read_text("utf-8"))
    for table in builtin.lake_tables().values():
        statements += _empty_view(table)
        statements.append(views.set_query(table, table.query or table.no_rows()))
    for pipeline in builtin.pipelines().values():
        statements += _empty_schema(pipeline)
    return "\n;".join(statements)


def _make_built_ins(connection: Connection) -> None:
    """Make the built-ins' views by running their SQL, and note the digest of that SQL."""
    statements = _built_in_statements()
    connection.execute(f"{statements};{views.set_fingerprint(digest(statements))}")


def _attach_built_ins(connection: Connection) -> bool:
    """Attach template.duckdb as `template`, and return whether it is there and up to date."""
    return attach_to_read(connection, BUILT_INS, "template") == digest(_built_in_statements())


def _copy_built_ins(connection: Connection) -> bool:
    """Copy the built-ins' views from template.duckdb. Returns False if that cannot be used."""
    is_copied = False
    if _attach_built_ins(connection):
        with suppress(duckdb.Error):
            connection.execute("copy from database template to lake (schema)")
            is_copied = True
    connection.execute("detach database if exists template")
    return is_copied


def attach_to_read(connection: Connection, path: Path, name: str) -> str | None:
    """Attach a catalog or a template. Returns its fingerprint, or None if missing or damaged."""
    try:
        connection.execute(f"attach {literal(path)} as {name} (type duckdb, read_only)")
        [(fingerprint,)] = connection.execute(f"from {name}.internal.built").fetchall()
    except duckdb.Error:
        return None
    return str(fingerprint)


def additions(pipelines: Iterable[Pipeline], with_macros: Iterable[str]) -> tuple[str, ...]:
    """Return the statements that a lake's template needs beyond the built-ins' views.

    They add the users' pipelines, and the macros of the built-ins that `with_macros` names.
    """
    statements: list[str] = []
    with_macros = set(with_macros)
    for pipeline in pipelines:
        if not pipeline.is_builtin:
            # A user's pipeline may have the name of a built-in, and then takes its place.
            statements.append(f"drop schema if exists {identifier(pipeline.name)} cascade")
            statements += _empty_schema(pipeline)
        elif pipeline.name in with_macros:
            statements += pipeline.macros.values()
    return tuple(statements)


def _make(connection: Connection, statements: Sequence[str]) -> None:
    """Make the template in the empty database `lake`. `statements` are those of `additions`."""
    if not _copy_built_ins(connection):
        _make_built_ins(connection)
    if statements:
        connection.execute("\n;".join(statements))


def open_in_memory(connection: Connection, statements: tuple[str, ...]) -> None:
    """Make a template in memory, as the connection's default database `lake`."""
    connection.execute("attach ':memory:' as lake; use lake")
    _make(connection, statements)


def _attach_to_write(connection: Connection, path: Path) -> None:
    connection.execute(f"attach {literal(path)} as lake ({_FILE_OPTIONS}); use lake")


def open_in_file(connection: Connection, statements: tuple[str, ...], path: Path) -> None:
    """Write a template to a new file, and make that the connection's default database `lake`."""
    if content := _cached_templates.get(statements):
        path.write_bytes(content)
        _attach_to_write(connection, path)
        return
    _attach_to_write(connection, path)
    _make(connection, statements)
    connection.execute("checkpoint")
    if len(_cached_templates) >= _MAX_CACHED_TEMPLATES:
        _cached_templates.clear()
    _cached_templates[statements] = path.read_bytes()


def is_outdated() -> bool:
    """Whether template.duckdb is not what the SQL files would give."""
    with new_connection() as connection:
        return not _attach_built_ins(connection)


def _generate(target: Path) -> None:
    """Write template.duckdb. A current one is left alone, since no two have equal bytes."""
    if not is_outdated():
        return
    with tempfile.TemporaryDirectory() as folder, new_connection() as connection:
        draft = Path(folder, BUILT_INS.name)
        _attach_to_write(connection, draft)
        _make_built_ins(connection)
        connection.execute("checkpoint")
        target.write_bytes(draft.read_bytes())


if __name__ == "__main__":
    _generate(Path(sys.argv[1]))
