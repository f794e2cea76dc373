"""Running SQL on the tables that a run has written so far."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gridlake import budget
from gridlake.db.connection import Connection, lock_settings, new_connection
from gridlake.db.quoting import literal
from gridlake.db.storing import store
from gridlake.errors import ModelError
from gridlake.graph import builtin, checks
from gridlake.lake.run_views import RunViews
from gridlake.runner.run import Run
from gridlake.threads import on_interrupt

_local = threading.local()
_starting: list[Future[Connection]] = []


def _with_audits_parsed(pipeline: str) -> Connection:
    connection = new_connection()
    with suppress(ModelError):  # the audit itself reports it
        checks.audits(connection, pipeline, thorough=False)
    return connection


def start_early(pipeline: str) -> None:
    """Have DuckDB start while the first input is read."""
    if not _starting:
        pool = ThreadPoolExecutor(1)
        _starting.append(pool.submit(_with_audits_parsed, pipeline))
        pool.shutdown(wait=False)


def _started() -> Connection:
    try:
        early = _starting.pop()
    except IndexError:
        return new_connection()
    return early.result()


@contextmanager
def connection_for(workspace: Path, memory: int, threads: int) -> Iterator[Connection]:
    # A new DuckDB costs as much as a small run's queries, so a thread keeps one for its batch.
    wanted = (workspace, memory, threads)
    if getattr(_local, "settings", None) != wanted:
        _local.connection = _started()
        _local.connection.execute(
            f"set temp_directory = {literal(workspace / f'spill-{os.urandom(8).hex()}')};"
            f"set memory_limit = '{budget.sql_limit(memory)}'; set threads = {threads};"
            "set enable_external_file_cache = false"
        )
        lock_settings(_local.connection)
        _local.settings = wanted
    connection = _local.connection
    try:
        with on_interrupt(connection.interrupt):
            yield connection
    except BaseException:
        _local.settings = _local.connection = None
        raise


@contextmanager
def views_of(run: Run[Any], as_stored: bool = False) -> Iterator[RunViews]:
    with connection_for(run.folder.parent, run.memory, run.threads) as connection:
        stamp = None if as_stored else run.manifest.stamp
        yield RunViews(connection, run.manifest.pipeline, stamp, run.parts)


def write_table(run: Run[Any], name: str, views: RunViews) -> None:
    table = builtin.tables(run.manifest.pipeline)[name]
    with run.part(name, 0) as path:
        store(views.connection, views.computed(table), table.types, path)


def store_query(run: Run[Any], name: str) -> None:
    """Store a table as its SQL file defines it."""
    with views_of(run) as views:
        write_table(run, name, views)
