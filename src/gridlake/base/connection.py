"""Opening DuckDB, and lending connections, since starting one costs as much as a small run.

A borrower may find the views of an earlier one, and so makes all that it reads.
"""

import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import duckdb

from gridlake.base import machine
from gridlake.base.disk import folder_of
from gridlake.base.errors import GridlakeError, QueryError
from gridlake.base.text import identifier, literal
from gridlake.base.threads import on_interrupt

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation

_time_limit: ContextVar[float | None] = ContextVar("time_limit", default=None)
_AT_THE_SPILL_LIMIT = re.compile(r"Out of Memory Error: failed to offload .*?/(.+?) used\)")


def spill_folder(parent: Path | None = None) -> str:
    """Return a new folder's path, which DuckDB makes when it first spills."""
    return os.path.join(parent or tempfile.gettempdir(), f"gridlake-{os.urandom(8).hex()}")


def _spill_limit(folder: str, threads: int) -> str:
    """What one connection may spill: its part of a quarter of the disk's free space.

    DuckDB would let each connection take nine tenths. Those that work at once share the cores, so
    they share the quarter likewise. The rest is for the lake, and for other commands.
    """
    free = shutil.disk_usage(folder_of(Path(folder).absolute())).free
    return f"{free // 4 * threads // max(threads, machine.cores())}B"


@contextmanager
def _explaining_the_spill_limit() -> Iterator[None]:
    """DuckDB calls that a lack of memory, and advises a setting that users cannot change."""
    try:
        yield
    except (duckdb.Error, OSError, GridlakeError) as error:
        reached = _AT_THE_SPILL_LIMIT.search(str(error))
        if not reached:
            raise
        place = str(error)[: reached.start()]  # such as the query's file
        raise type(error)(
            f"{place}a query was stopped after it spilled {reached[1]}, which is its share of the "
            "free disk space. If it is no loop or recursion without an end, free some space or "
            "raise --memory"
        ) from error


def new_connection(memory: int | None = None, **settings: str | int) -> Connection:
    """Open an in-memory DuckDB in UTC, which downloads nothing and spills to a temporary folder.

    `memory` is the number of bytes that may be used for data.
    """
    spill = str(settings.setdefault("temp_directory", spill_folder()))
    threads = int(settings.get("threads", machine.cores()))
    settings["max_temp_directory_size"] = _spill_limit(spill, threads)
    if memory:
        settings["memory_limit"] = machine.sql_memory_limit(memory)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    # DuckDB keeps track of a query's progress, and `showing_progress` draws it. In a notebook
    # without ipywidgets, DuckDB has no bar and refuses these settings.
    with suppress(duckdb.InvalidInputException):
        connection.execute("set enable_progress_bar = true; set enable_progress_bar_print = false")
    connection.execute("set global TimeZone = 'UTC'")
    return connection


def use_schema(connection: Connection, schema: str) -> None:
    connection.execute(
        f"create schema if not exists {identifier(schema)}; use {identifier(schema)}"
    )


def closed_connection(schema: str) -> Connection:
    """Open a DuckDB that can reach no file, for a user's `create table`, which runs as written."""
    connection = new_connection()
    connection.execute("set enable_external_access = false; set python_enable_replacements = false")
    use_schema(connection, schema)
    return connection


def lock_settings(connection: Connection) -> None:
    """Lock a connection's settings, by which users' SQL could write logs or rows to any path."""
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
        with on_interrupt(connection.interrupt), _explaining_the_spill_limit():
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


@dataclass
class _Kept:
    connection: Connection
    memory_limit: str | None = None


# By process, since a fork has none of its parent's threads.
_idle: dict[int, deque[Future[_Kept]]] = defaultdict(deque)


def _start() -> _Kept:
    connection = new_connection(enable_external_file_cache=False)
    connection.execute(
        "set allocator_flush_threshold = '16MB';"
        "set allocator_bulk_deallocation_flush_threshold = '16MB';"
        "set allowed_configs = "
        "['temp_directory', 'max_temp_directory_size', 'memory_limit', 'threads']"
    )
    lock_settings(connection)
    return _Kept(connection)


def start_early() -> None:
    """Start a connection while the rest is imported. That takes a tenth off a small command."""
    background = ThreadPoolExecutor(1)
    _idle[os.getpid()].append(background.submit(_start))
    background.shutdown(wait=False)


def _take() -> _Kept:
    try:
        waiting = _idle[os.getpid()].pop()
    except IndexError:
        return _start()
    return waiting.result()


@contextmanager
def borrowed(
    scratch: Path | None = None, memory: int | None = None, threads: int | None = None
) -> Iterator[Connection]:
    """Lend a connection that spills below `scratch`, and may use `memory` bytes for data."""
    kept, spill = _take(), spill_folder(scratch)
    connection, threads = kept.connection, threads or machine.cores()
    connection.execute(
        f"set temp_directory = {literal(spill)}; set threads = {threads};"
        f"set max_temp_directory_size = '{_spill_limit(spill, threads)}'"
    )
    limit = machine.sql_memory_limit(memory or machine.memory_for_data(None))
    if limit != kept.memory_limit:  # setting it gives back all free pages, which takes a while
        connection.execute(f"set memory_limit = '{limit}'")
        kept.memory_limit = limit
    with on_interrupt(connection.interrupt), _explaining_the_spill_limit():
        yield connection
    # After an error it is not kept. Nor is it once it has spilled, for it stays with that folder.
    if not os.path.exists(spill):
        returned: Future[_Kept] = Future()
        returned.set_result(kept)
        _idle[os.getpid()].append(returned)


def close_spares() -> None:
    """Close all idle connections but two. There is one for each thread that has needed one."""
    idle = _idle[os.getpid()]
    with suppress(IndexError):  # another thread has just taken them
        while len(idle) > 2:
            idle.popleft()
