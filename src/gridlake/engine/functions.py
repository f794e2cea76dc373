"""Writing a run's table by the Python function that a user's pipeline has in TABLE.py."""

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import polars as pl
from duckdb.sqltypes import DuckDBPyType

from gridlake.base.connection import Connection, closed_connection
from gridlake.base.errors import ModelError
from gridlake.base.streams import printing_to_stderr
from gridlake.base.text import identifier, quoted
from gridlake.base.threads import on_interrupt
from gridlake.engine.querying import read_in_parts
from gridlake.engine.run import Run
from gridlake.lake.records import Stamp, digest
from gridlake.spec import column_types, loader
from gridlake.spec.model import Column, Function, Model

_importing = threading.RLock()


@contextmanager
def _running_user_code(function: Function) -> Iterator[None]:
    """Let Ctrl-C or a timeout end a user's code, and give its errors with their file and line."""
    thread = ctypes.c_ulong(threading.get_ident())

    def interrupt() -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(KeyboardInterrupt))

    try:
        with on_interrupt(interrupt):
            yield
    except (Exception, SystemExit, pl.exceptions.PanicException) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if frame.filename == function.path]
        line = f"line {user_frames[-1].lineno}: " if user_frames else ""
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise ModelError(f"{function.path}: {line}{cause}") from error


@cache
def load_function(name: str, function: Function) -> Callable[..., Any]:
    """Run a TABLE.py as a module, and return its function of the given name.

    It runs the text that was fingerprinted, so a worker needs no file, and no edit slips in.
    """
    module = ModuleType(f"gridlake_table_{digest(function.path, function.source)}")
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    # A job is loaded before any command knows that its output is for a program.
    with _importing, printing_to_stderr(), _running_user_code(function):
        exec(compile(function.source, function.path, "exec"), vars(module))
    loaded: Callable[..., Any] = getattr(module, name)
    return loaded


def _call_function(run: Run, table: Model, function: Function) -> pl.DataFrame:
    """Call a table's function with the tables that it reads, and return its rows."""
    call = load_function(table.name, function)
    tables = {name: run.tables.scan(name).drop(Stamp._fields) for name in function.reads}
    with _running_user_code(function):
        returned = call(**tables)
        if isinstance(returned, pl.DataFrame | pl.LazyFrame):
            return returned.lazy().collect()
        if hasattr(returned, "columns"):  # of pandas or Arrow
            return pl.DataFrame(returned)
    raise ModelError(f"{function.path}: it must return a frame, not {type(returned).__name__}")


def _struct_fields(kind: DuckDBPyType) -> set[str]:
    """Return the field names, in lower case, of all structs within a type."""
    structs = (inner for inner in column_types.nested_types(kind) if inner.id == "struct")
    return {name.lower() for struct in structs for name, _ in struct.children}


def _refuse_changes(connection: Connection, column: Column, function: Function) -> None:
    """Raise ModelError if a column of "given rows" would not be the same in its declared type."""
    name = identifier(column.name)
    declared = connection.sqltype(column.type)
    [given] = connection.sql(f'select {name} from "given rows"').types
    if given == declared:
        return
    declared_fields = _struct_fields(declared)
    if declared_fields and (dropped := _struct_fields(given) - declared_fields):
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
    """Yield a connection in which the table holds what the function returns.

    Raises ModelError if those rows do not fit the table.
    """
    frame = _call_function(run, table, function)
    names = [column.name for column in table.own_columns]
    if sorted(frame.columns) != sorted(names):
        raise ModelError(
            f"{function.path}: it gives the columns {', '.join(frame.columns)}, "
            f"and {table.name}.sql has {', '.join(names)}"
        )
    create = f"create table {table.sql_name} as {table.no_rows()}" if table.query else table.text
    with closed_connection(table.schema) as connection, loader.as_model_errors(function.path):
        connection.execute(create)
        connection.register("given rows", frame)
        connection.execute(f'insert into {table.sql_name} by name from "given rows"')
        for column in table.own_columns:
            _refuse_changes(connection, column, function)
        yield connection


def write_table(run: Run, table: Model, function: Function) -> None:
    """Call a table's function, check its rows against the table's declaration, and write them."""
    with _filled_by(run, table, function) as connection:
        run.write_parts(table.name, read_in_parts(run, table, connection, table.sql_name))
