"""Connections that are lent and given back, since starting DuckDB costs as much as a small run.

A borrower may find the views of an earlier one, and so makes all that it reads.
"""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gridlake.base import machine
from gridlake.base.connection import Connection, lock_settings, new_connection, spill_folder
from gridlake.base.quoting import literal
from gridlake.base.threads import on_interrupt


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
        "set allowed_configs = ['temp_directory', 'memory_limit', 'threads']"
    )
    lock_settings(connection)
    return _Kept(connection)


def start_early() -> None:
    """Have one start while the rest is imported. That takes a tenth off a small command."""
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
    """A connection that spills below `scratch`. `memory` is the bytes that there are for data."""
    kept, spill = _take(), spill_folder(scratch)
    connection = kept.connection
    connection.execute(
        f"set temp_directory = {literal(spill)}; set threads = {threads or machine.cores()}"
    )
    limit = machine.sql_memory_limit(memory or machine.memory_for_data(None))
    if limit != kept.memory_limit:  # setting it gives back all free pages, which takes a while
        connection.execute(f"set memory_limit = '{limit}'")
        kept.memory_limit = limit
    with on_interrupt(connection.interrupt):
        yield connection
    # After an error it is not kept. Nor is it once it has spilled, for it stays with that folder.
    if not os.path.exists(spill):
        returned: Future[_Kept] = Future()
        returned.set_result(kept)
        _idle[os.getpid()].append(returned)


def close_spares() -> None:
    """Many threads at once have needed as many. Two are enough to keep."""
    idle = _idle[os.getpid()]
    with suppress(IndexError):  # another thread has just taken them
        while len(idle) > 2:
            idle.popleft()
