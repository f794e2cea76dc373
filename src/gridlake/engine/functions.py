"""A user's table in Python: a function from the tables that it names to a frame."""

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

from gridlake.base.connection import Relation, closed_connection
from gridlake.base.errors import ModelError
from gridlake.base.threads import on_interrupt
from gridlake.engine.run import Run
from gridlake.lake import parquet
from gridlake.lake.manifest import Stamp, digest
from gridlake.spec import loader
from gridlake.spec.model import Function, Model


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
def loaded(name: str, function: Function) -> Callable[..., Any]:
    """From the text that was fingerprinted, so a worker needs no file, and no edit slips in."""
    module = ModuleType(f"gridlake_table_{digest(function.path, function.source)}")
    sys.modules[module.__name__] = module  # where dataclasses and pickle look for it
    with _running(function):
        exec(compile(function.source, function.path, "exec"), vars(module))
    found: Callable[..., Any] = getattr(module, name)
    return found


def _frame(run: Run, table: Model, function: Function) -> pl.DataFrame:
    call = loaded(table.name, function)
    tables = {name: run.tables.scan(name).drop(Stamp._fields) for name in function.reads}
    with _running(function):
        returned = call(**tables)
        if isinstance(returned, pl.DataFrame | pl.LazyFrame):
            return returned.lazy().collect()
        if hasattr(returned, "columns"):  # of pandas or Arrow
            return pl.DataFrame(returned)
    raise ModelError(f"{function.path}: it must return a frame, not {type(returned).__name__}")


@contextmanager
def rows_of(run: Run, table: Model, function: Function) -> Iterator[Relation]:
    """What the function returns, once it is known to fit the table's types and constraints."""
    frame, kinds = _frame(run, table, function), parquet.types(table)
    names = [column.name for column in table.own_columns]
    if sorted(frame.columns) != sorted(names):
        raise ModelError(
            f"{function.path}: it gives the columns {', '.join(frame.columns)}, "
            f"and {table.name}.sql has {', '.join(names)}"
        )
    for name in names:  # SQL would round them
        if (
            kinds[name].is_integer()
            and frame[name].dtype.is_float()
            and (frame[name] % 1 != 0).any()
        ):
            raise ModelError(f"{function.path}: {name} has fractions, and is declared as whole")
    create = f"create table {table.sql_name} as {table.no_rows()}" if table.query else table.text
    with closed_connection(table.schema) as connection, loader.naming(function.path):
        connection.execute(create)
        connection.register("given rows", frame)
        connection.execute(f'insert into {table.sql_name} by name from "given rows"')
        yield connection.table(table.sql_name)
