"""Writing a run's table by its query, on the tables that the run has written so far."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import polars as pl

from gridlake.base import pool, storing
from gridlake.base.connection import Connection, Relation
from gridlake.base.errors import ModelError
from gridlake.base.quoting import identifier
from gridlake.base.threads import checkpoint
from gridlake.engine import functions
from gridlake.engine.run import Run
from gridlake.engine.step import ManifestUpdate
from gridlake.lake import parquet
from gridlake.lake.views import RunFiles, Views
from gridlake.spec import loops
from gridlake.spec.model import Model, Move, Pipeline

_PART_ROWS = 1 << 21


@contextmanager
def views_of(runs: Sequence[Run], alone: bool = True, stamped: bool = True) -> Iterator[Views]:
    """One run `alone`, or else the stored tables of some runs of one job."""
    first = runs[0]
    with pool.borrowed(first.folder.parent, first.memory, first.threads) as connection:
        yield views_in(connection, first.pipeline, [run.files() for run in runs], alone, stamped)


def views_in(
    connection: Connection,
    pipeline: Pipeline,
    runs: Sequence[RunFiles],
    alone: bool,
    stamped: bool = True,
) -> Views:
    """With the pipeline as the connection's schema, so that a query may leave its name out."""
    schema = identifier(pipeline.name)
    connection.execute(f"create schema if not exists {schema}; use {schema}")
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


def _in_parts(run: Run, table: Model, rows: Relation) -> Iterator[pl.DataFrame]:
    """There is always a part."""
    # A part is in memory several times over while it is written.
    fitting = run.memory // (128 * len(table.columns))
    reader: Any = storing.with_stand_ins(rows, storing.FOR_POLARS).to_arrow_reader(
        min(max(fitting, 2048), _PART_ROWS)
    )
    frames = map(pl.DataFrame, reader)
    yield next(frames, pl.DataFrame(schema=parquet.types(table)))
    yield from frames


def _own_rows(run: Run, table: Model, connection: Connection, source: str) -> Relation:
    """A built-in's are in the order of its key, by which twins and filters find their parts."""
    own = ", ".join(identifier(column.name) for column in table.own_columns)
    key = ", ".join(identifier(name) for name in table.key if name != "run_id")
    in_order = f" order by {key}" if key and run.pipeline.is_builtin else ""
    return connection.sql(f"select {own} from {source}{in_order}")


def rows_in_parts(run: Run, name: str, views: Views, where: str = "true") -> Iterator[pl.DataFrame]:
    """The rows of a table's view."""
    table = run.pipeline.tables[name]
    views.provide([name])
    return _in_parts(
        run, table, _own_rows(run, table, views.connection, f"{table.sql_name} where {where}")
    )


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
        rows = _own_rows(run, table, views.connection, f"({table.query}\n)")
        run.write_parts(table.name, _in_parts(run, table, rows))
        loops.drop_working_tables(views.connection, table.loop)
    return ManifestUpdate(work={f"{table.name}/{move.name}": count for move, count in done.items()})


def write_table(run: Run, table: Model) -> ManifestUpdate | None:
    """By its function, by its query and any loop, or by its view."""
    function = run.pipeline.functions.get(table.name)
    if function and not (table.query and run.settings.engine == "sql"):
        with functions.rows_of(run, table, function) as rows:
            run.write_parts(table.name, _in_parts(run, table, rows))
        return None
    with blaming(run.pipeline, table.path):
        if table.is_for_one_run and run.published is None:
            return _write_for_one_run(run, table)
        with views_of([run]) as views:
            run.write_parts(table.name, rows_in_parts(run, table.name, views))
    return None
