"""Opening DuckDB."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import duckdb

from gridlake.base.errors import QueryError
from gridlake.base.quoting import identifier
from gridlake.base.threads import on_interrupt

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation

_time_limit: ContextVar[float | None] = ContextVar("time_limit", default=None)


def spill_folder(parent: Path | None = None) -> str:
    """A new name, for DuckDB to make when it first spills."""
    return os.path.join(parent or tempfile.gettempdir(), f"gridlake-{os.urandom(8).hex()}")


def new_connection(**settings: str | int) -> Connection:
    """An in-memory DuckDB in UTC that downloads nothing, and spills not into the working folder."""
    spill = spill_folder()
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": spill, **settings}
    )
    connection.execute("set enable_progress_bar = false; set global TimeZone = 'UTC'")
    # Or a filter would not reach into a lateral join, such as that of core_cells.sql.
    with suppress(duckdb.CatalogException):  # the setting is not a listed one, and may go
        connection.execute("set global delim_join_as_cte = false")
    return connection


def closed_connection(schema: str) -> Connection:
    """One that can reach no file, for a user's `create table`, which is run as it is written."""
    connection, name = new_connection(), identifier(schema)
    connection.execute("set enable_external_access = false; set python_enable_replacements = false")
    connection.execute(f"create schema if not exists {name}; use {name}")
    return connection


def lock_settings(connection: Connection) -> None:
    """Prepare for users' SQL: a setting could send logs, profiles or spilled rows to any path."""
    # Otherwise a misspelt table could be read from a Python variable of that name.
    connection.execute("set python_enable_replacements = false; set lock_configuration = true")


@contextmanager
def queries_limited_to(seconds: float) -> Iterator[None]:
    """Set the time that each `querying` block may take, in this thread and those that it starts."""
    token = _time_limit.set(seconds)
    try:
        yield
    finally:
        _time_limit.reset(token)


@contextmanager
def querying(connection: Connection) -> Iterator[None]:
    """Let Ctrl-C or the time limit end the block's queries, and raise errors as QueryError."""
    seconds, is_over = _time_limit.get(), threading.Event()

    def end() -> None:
        is_over.set()
        connection.interrupt()

    timer = threading.Timer(seconds or 0, end)
    timer.daemon = True
    if seconds:
        timer.start()
    try:
        with on_interrupt(connection.interrupt):
            yield
    except (duckdb.Error, OSError) as error:  # Arrow hands on DuckDB's errors as OSError
        if is_over.is_set():
            cause = f"it took over {seconds:g} s; raise `timeout` at the top of the config"
            raise QueryError(cause) from error
        if isinstance(error, OSError):
            raise
        raise QueryError(str(error)) from error
    finally:
        timer.cancel()
