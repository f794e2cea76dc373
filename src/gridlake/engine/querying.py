"""Writing a run's table by its query, its loop or its function, from the tables written so far."""

import ctypes
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import duckdb
import polars as pl
from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Connection, borrowed, closed_connection, use_schema
from gridlake.base.errors import ModelError
from gridlake.base.streams import printing_to_stderr
from gridlake.base.text import identifier, quoted
from gridlake.base.threads import checkpoint, on_interrupt
from gridlake.engine.run import ManifestUpdate, Run
from gridlake.lake import parquet
from gridlake.lake.records import Stamp, digest
from gridlake.lake.views import RunFiles, Views
from gridlake.spec import column_types, loader, loops
from gridlake.spec.model import Column, Function, Model, Move, Pipeline

_PART_ROWS = 1 << 21
_importing = threading.RLock()


@contextmanager
def _running(function: Function) -> Iterator[None]:
    """Let Ctrl-C or a timeout end a user's code, and give its errors with their file and line."""
    thread = ctypes.c_ulong(threading.get_ident())

    def interrupt() -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))

    try:
        with on_interrupt(interrupt):
            yield
    except (Exception, SystemExit, pl.exceptions.PanicException) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {each.lineno}: " for each in frames if each.filename == function.path]
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise ModelError(f"{function.path}: {''.join(lines[-1:])}{cause}") from error


@cache
def load_function(name: str, function: Function) -> Callable[..., Any]:
    """From the text that was fingerprinted, so a worker needs no file, and no edit slips in."""
    module = ModuleType(f"gridlake_table_{digest(function.path, function.source)}")
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    # A job is loaded before any command knows that its output is for a program.
    with _importing, printing_to_stderr(), _running(function):
        exec(compile(function.source, function.path, "exec"), vars(module))
    found: Callable[..., Any] = getattr(module, name)
    return found


def _frame(run: Run, table: Model, function: Function) -> pl.DataFrame:
    call = load_function(table.name, function)
    tables = {name: run.tables.scan(name).drop(Stamp._fields) for name in function.reads}
    with _running(function):
        returned = call(**tables)
        if isinstance(returned, pl.DataFrame | pl.LazyFrame):
            return returned.lazy().collect()
        if hasattr(returned, "columns"):  # of pandas or Arrow
            return pl.DataFrame(returned)
    raise ModelError(f"{function.path}: it must return a frame, not {type(returned).__name__}")


def _fields(kind: DuckDBPyType) -> set[str]:
    structs = (inner for inner in column_types.within(kind) if inner.id == "struct")
    return {name.lower() for struct in structs for name, _ in struct.children}


def _refuse_changes(connection: Connection, column: Column, function: Function) -> None:
    """Raise ModelError if a column of "given rows" would not be the same in its declared type."""
    name, declared = identifier(column.name), connection.sqltype(column.type)
    [given] = connection.sql(f'select {name} from "given rows"').types
    if given == declared:
        return
    if _fields(declared) and (dropped := _fields(given) - _fields(declared)):
        raise ModelError(f"{function.path}: {column.name} has the undeclared field {min(dropped)}")
    # Most values come back from the cast as they were, which is quick to see.
    comes_back = f"try_cast({name}::{declared} as {given}) is not distinct from {name}"
    is_changed = f"if({comes_back}, false, {column_types.is_rounded(name, declared)})"
    first = f'select {name}::varchar from "given rows" where {is_changed} limit 1'
    if changed := connection.execute(first).fetchall():
        raise ModelError(
            f"{function.path}: {column.name} has fractions that its type {column.type} "
            f"would drop, as in {quoted(changed[0][0])}; round it, or declare another type"
        )


@contextmanager
def _filled_by(run: Run, table: Model, function: Function) -> Iterator[Connection]:
    """A connection in which the table holds what the function returns, if that fits it."""
    frame = _frame(run, table, function)
    names = [column.name for column in table.own_columns]
    if sorted(frame.columns) != sorted(names):
        raise ModelError(
            f"{function.path}: it gives the columns {', '.join(frame.columns)}, "
            f"and {table.name}.sql has {', '.join(names)}"
        )
    create = f"create table {table.sql_name} as {table.no_rows()}" if table.query else table.text
    with closed_connection(table.schema) as connection, loader.naming(function.path):
        connection.execute(create)
        connection.register("given rows", frame)
        connection.execute(f'insert into {table.sql_name} by name from "given rows"')
        for column in table.own_columns:
            _refuse_changes(connection, column, function)
        yield connection


@contextmanager
def views_of(runs: Sequence[Run], alone: bool = True, stamped: bool = True) -> Iterator[Views]:
    """One run `alone`, or else the stored tables of some runs of one job."""
    first = runs[0]
    with borrowed(first.folder.parent, first.memory, first.threads) as connection:
        yield views_in(connection, first.pipeline, [run.files() for run in runs], alone, stamped)


def views_in(
    connection: Connection,
    pipeline: Pipeline,
    runs: Sequence[RunFiles],
    alone: bool,
    stamped: bool = True,
) -> Views:
    """With the pipeline as the connection's schema, so that a query may leave its name out."""
    use_schema(connection, pipeline.name)
    return Views(connection, pipeline, runs, alone, stamped=stamped)


@contextmanager
def blaming(pipeline: Pipeline, path: str) -> Iterator[None]:
    """Raise the errors of a user's query with its file. Those of a built-in are gridlake's."""
    try:
        yield
    except duckdb.IOException:
        raise  # the disk's, and worth another try
    except (duckdb.Error, OSError) as error:  # Arrow hands on DuckDB's errors as OSError
        if pipeline.is_builtin or getattr(error, "errno", None):
            raise
        cause = str(error).partition("\n")[0]
        if cause.startswith("Out of Memory"):
            cause += ". If it is no recursion without an end, raise --memory"
        raise ModelError(f"{path}: {cause}") from error


def _in_parts(
    run: Run, table: Model, connection: Connection, source: str
) -> Iterator[pl.DataFrame]:
    """The table's own columns of some rows. There is always a part.

    A built-in's are in the order of its key, by which twins and filters find their parts.
    """
    own = ", ".join(
        f"{identifier(column.name)}::{column_types.stand_in(connection.sqltype(column.type))} "
        f"as {identifier(column.name)}"
        for column in table.own_columns
    )
    key = ", ".join(identifier(name) for name in table.key if name != "run_id")
    in_order = f" order by {key}" if key and run.pipeline.is_builtin else ""
    # A part is in memory several times over while it is written.
    rows = min(max(run.memory // (128 * len(table.columns)), 2048), _PART_ROWS)
    reader: Any = connection.sql(f"select {own} from {source}{in_order}").to_arrow_reader(rows)
    frames = map(pl.DataFrame, reader)
    yield next(frames, pl.DataFrame(schema=parquet.types(table)))
    yield from frames


def rows_in_parts(run: Run, name: str, views: Views, where: str = "true") -> Iterator[pl.DataFrame]:
    """The rows of a table's view."""
    table = run.pipeline.tables[name]
    views.provide([name])
    return _in_parts(run, table, views.connection, f"{table.sql_name} where {where}")


def _follow(run: Run, connection: Connection, moves: Iterable[Move], done: Counter[Move]) -> None:
    """Fill a loop's working tables."""
    for move in moves:
        checkpoint()
        with blaming(run.pipeline, move.path):
            if move.fills:
                table = identifier(move.fills)
                connection.execute(f"create or replace temp table {table} as {move.query}")
                done[move] += 1
                continue
            while connection.execute(f"from ({move.query}\n) limit 1").fetchall():
                _follow(run, connection, move.body, done)


def _write_for_one_run(run: Run, table: Model) -> ManifestUpdate:
    done: Counter[Move] = Counter()
    with views_of([run], stamped=table.sees_stamp) as views:
        views.provide(table.reads)
        _follow(run, views.connection, table.loop, done)
        run.write_parts(table.name, _in_parts(run, table, views.connection, f"({table.query}\n)"))
        loops.drop_working_tables(views.connection, table.loop)
    return ManifestUpdate(work={f"{table.name}/{move.name}": count for move, count in done.items()})


def write_table(run: Run, table: Model) -> ManifestUpdate | None:
    """By its function, by its query and any loop, or by its view."""
    function = run.pipeline.functions.get(table.name)
    if function and not (table.query and run.settings.engine == "sql"):
        with _filled_by(run, table, function) as connection:
            run.write_parts(table.name, _in_parts(run, table, connection, table.sql_name))
        return None
    with blaming(run.pipeline, table.path):
        if table.is_for_one_run and run.published is None:
            return _write_for_one_run(run, table)
        with views_of([run]) as views:
            run.write_parts(table.name, rows_in_parts(run, table.name, views))
    return None
