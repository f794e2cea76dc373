"""Opening DuckDB."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from gridlake.errors import QueryError
from gridlake.threads import on_interrupt

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation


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


def lock_settings(connection: Connection) -> None:
    """Prepare for users' SQL: a setting could send logs, profiles or spilled rows to any path."""
    # Otherwise a misspelt table could be read from a Python variable of that name.
    connection.execute("set python_enable_replacements = false; set lock_configuration = true")


@contextmanager
def querying(connection: Connection) -> Iterator[None]:
    """Let Ctrl-C end the block's queries, and raise their errors as QueryError."""
    try:
        with on_interrupt(connection.interrupt):
            yield
    except duckdb.Error as error:
        raise QueryError(str(error)) from error
