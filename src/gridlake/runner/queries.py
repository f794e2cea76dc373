"""Running SQL on the tables that a run has written so far."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gridlake.db.connection import Connection, lock_settings, new_connection
from gridlake.db.storing import store
from gridlake.graph import builtin
from gridlake.lake.run_views import RunViews
from gridlake.runner.run import Run
from gridlake.threads import on_interrupt

_LEAST_MEMORY = 256_000_000
_local = threading.local()


@contextmanager
def connection_for(workspace: Path, memory: int, threads: int) -> Iterator[Connection]:
    # A new DuckDB costs as much as a small run's queries, so a thread keeps one for its batch.
    wanted = (workspace, memory, threads)
    if getattr(_local, "settings", None) != wanted:
        _local.connection = new_connection(
            temp_directory=str(workspace / f"spill-{os.urandom(8).hex()}"),
            memory_limit=f"{max(memory * 2 // 3, _LEAST_MEMORY)}B",
            threads=threads,
            enable_external_file_cache=False,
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
def views_of(run: Run[Any]) -> Iterator[RunViews]:
    with connection_for(run.folder.parent, run.memory, run.threads) as connection:
        yield RunViews(connection, run.manifest.pipeline, run.manifest.stamp, run.parts)


def write_table(run: Run[Any], name: str, views: RunViews) -> None:
    table = builtin.tables(run.manifest.pipeline)[name]
    with run.part(name, 0) as path:
        store(views.connection, views.computed(table), table.types, path)


def store_query(run: Run[Any], name: str) -> None:
    """Store a table as its SQL file defines it."""
    with views_of(run) as views:
        write_table(run, name, views)
