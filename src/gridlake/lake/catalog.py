"""catalog.duckdb: views of the current runs, rebuilt whenever it is not what the folders say."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import duckdb

from gridlake import sql
from gridlake.errors import LakeError
from gridlake.lake import views
from gridlake.lake.disk import flush, replacing
from gridlake.lake.manifest import FILE_NAME, Manifest
from gridlake.lake.store import Lake

Connection = duckdb.DuckDBPyConnection
CATALOG = "catalog.duckdb"
_CATALOG_OPTIONS = "storage_version 'v1.0.0', block_size 16384"  # DuckDB 1.x can open this


def new_connection(**settings: str | int) -> Connection:
    """An in-memory DuckDB that downloads nothing, and does not spill into the working folder."""
    spill = os.path.join(tempfile.gettempdir(), f"gridlake-{os.urandom(8).hex()}")
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": spill, **settings}
    )
    connection.execute("set enable_progress_bar = false")
    return connection


def _lake_views(lake: Lake, current: list[Manifest]) -> Iterator[str]:
    yield "create schema internal"
    # One JSON string binds far faster than thousands of VALUES.
    names = [column.name for column in sql.tables("")["current_runs"].columns]
    rows = sql.literal(json.dumps([{key: getattr(run, key) for key in names} for run in current]))
    shape = sql.literal(json.dumps([dict.fromkeys(names, "varchar")]))
    yield (
        "create view internal.current_runs as "
        f"select unnest(from_json({rows}, {shape}), recursive := true)"
    )
    folders = [lake.root / name for name in sql.pipelines()]
    yield (
        "create view internal.manifests as select try(decode(content)) as content from read_blob("
        f"[folder || '/*/{FILE_NAME}' for folder in {views.path_list(folders)}])"
    )
    for table in sql.tables("").values():
        yield f"create view {table.name} as\n{table.text}"


def _pipeline_views(lake: Lake, pipeline: str, runs: list[Manifest]) -> Iterator[str]:
    def query_for(table: sql.Table) -> str:
        if runs and not table.stored:
            return views.with_job_and_input(table)
        return views.over_parts(table, [p for run in runs for p in lake.parts(run, table.name)])

    yield f"create schema {pipeline}"
    yield from views.statements(sql.tables(pipeline).values(), query_for, set())


def _definition(lake: Lake) -> tuple[str, str]:
    """The script that makes the catalog as it should be now, and that script's fingerprint."""
    current = lake.current()
    statements = list(_lake_views(lake, current))
    for name in sql.pipelines():
        statements += _pipeline_views(lake, name, [run for run in current if run.pipeline == name])
    script = ";\n".join(statements)
    fingerprint = hashlib.sha256(script.encode()).hexdigest()
    return f"{script};\ncreate view internal.built as select '{fingerprint}'", fingerprint


def _detach(connection: Connection) -> None:
    connection.execute("use memory; detach database if exists lake")


def _attach_if(connection: Connection, lake: Lake, fingerprint: str) -> bool:
    """Attach the catalog if it is there, undamaged and up to date."""
    _detach(connection)
    with suppress(duckdb.Error):
        path = sql.literal(lake.root / CATALOG)
        connection.execute(f"attach {path} as lake (type duckdb, read_only); use lake")
        return connection.execute("from internal.built").fetchall() == [(fingerprint,)]
    return False


def _rebuild(connection: Connection, lake: Lake, script: str) -> None:
    """Write a new catalog aside and swap it in, so that readers of the old one carry on."""
    _detach(connection)
    # Not in the lake, because DuckDB cannot write a database whose path holds a question mark.
    with tempfile.TemporaryDirectory() as outside:
        built = os.path.join(outside, CATALOG)
        try:
            connection.execute(
                f"attach {sql.literal(built)} as lake ({_CATALOG_OPTIONS});"
                f"use lake; begin; {script}; commit; checkpoint"
            )
        finally:
            with suppress(duckdb.Error):
                connection.execute("rollback")
            _detach(connection)
        with lake.workspace() as folder, replacing(lake.root / CATALOG, folder) as draft:
            shutil.copyfile(built, draft)
            # A log left by someone who opened the old catalog for writing would be replayed.
            (lake.root / f"{CATALOG}.wal").unlink(missing_ok=True)
    flush(lake.root)


def refresh(lake: Lake, connection: Connection | None = None) -> None:
    """Bring the catalog up to date."""
    own = connection or new_connection()
    try:
        with lake.writing(), lake.lock("catalog"):
            script, fingerprint = _definition(lake)
            if not _attach_if(own, lake, fingerprint):
                _rebuild(own, lake, script)
            _detach(own)
    except duckdb.Error as error:
        raise LakeError(f"cannot rebuild {lake.root / CATALOG}: {error}") from error
    finally:
        if connection is None:
            own.close()


def attach(lake: Lake, connection: Connection) -> None:
    """Make the lake's present state the connection's default database."""
    _, fingerprint = _definition(lake)
    if _attach_if(connection, lake, fingerprint):
        return
    _detach(connection)
    with suppress(LakeError):
        refresh(lake)
    if not _attach_if(connection, lake, fingerprint):
        # The lake is read-only or full, or has moved on again: keep the views in memory.
        _detach(connection)
        try:
            connection.execute(f"attach ':memory:' as lake; use lake; {_definition(lake)[0]}")
        except duckdb.Error as error:
            raise LakeError(f"cannot read the lake {lake.root}: {error}") from error


def connect(lake: Lake) -> Connection:
    connection = new_connection()
    attach(lake, connection)
    return connection
