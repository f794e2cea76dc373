"""Running SQL on the tables that a run has written so far."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl

from gridlake import machine
from gridlake.db.connection import Connection, lock_settings, new_connection
from gridlake.db.quoting import identifier, literal
from gridlake.errors import ModelError
from gridlake.graph import builtin, checks
from gridlake.lake import parquet
from gridlake.lake.views import RunFiles, Views
from gridlake.steps.run import Run
from gridlake.threads import on_interrupt

_PART_ROWS = 1 << 21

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
    # A new DuckDB costs as much as a small run's queries, so a thread keeps one for its job.
    wanted = (workspace, memory, threads)
    if getattr(_local, "settings", None) != wanted:
        _local.connection = _started()
        _local.connection.execute(
            f"set temp_directory = {literal(workspace / f'spill-{os.urandom(8).hex()}')};"
            f"set memory_limit = '{machine.sql_memory_limit(memory)}'; set threads = {threads};"
            "set enable_external_file_cache = false; set allocator_flush_threshold = '16MB';"
            "set allocator_bulk_deallocation_flush_threshold = '16MB'"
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
def views_of(runs: Sequence[Run], alone: bool = True) -> Iterator[Views]:
    """One run `alone`, or else the stored tables of some runs of one job."""
    first = runs[0]
    with connection_for(first.folder.parent, first.memory, first.threads) as connection:
        yield views_in(connection, first.pipeline, [run.files() for run in runs], alone)


def views_in(connection: Connection, pipeline: str, runs: Sequence[RunFiles], alone: bool) -> Views:
    """With the pipeline as the connection's schema, so that a query may leave its name out."""
    connection.execute(f"create schema if not exists {pipeline}; use {pipeline}")
    return Views(connection, pipeline, runs, alone)


def rows_in_parts(run: Run, name: str, views: Views, where: str = "true") -> Iterator[pl.DataFrame]:
    """The rows that a table's SQL file defines, in the order of its key. There is always a part."""
    table = builtin.tables(run.pipeline)[name]
    views.provide([table.full_name])
    own = ", ".join(identifier(column.name) for column in table.own_columns)
    key = ", ".join(identifier(name) for name in table.key if name != "run_id")
    query = f"select {own} from {table.sql_name} where {where}"
    # A part is in memory several times over while it is written.
    fitting = run.memory // (128 * len(table.columns))
    relation = views.connection.sql(f"{query} order by {key}" if key else query)
    rows: Any = relation.to_arrow_reader(min(max(fitting, 2048), _PART_ROWS))
    frames = map(pl.DataFrame, rows)
    yield next(frames, pl.DataFrame(schema=parquet.types(table)))
    yield from frames


def write_table(run: Run, name: str, views: Views) -> None:
    run.write_parts(name, rows_in_parts(run, name, views))
