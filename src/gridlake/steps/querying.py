"""Running SQL on the tables that a run has written so far."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl

from gridlake.db import pool
from gridlake.db.connection import Connection
from gridlake.db.quoting import identifier
from gridlake.errors import ModelError
from gridlake.graph import builtin, checks
from gridlake.lake import parquet
from gridlake.lake.views import RunFiles, Views
from gridlake.steps.run import Run

_PART_ROWS = 1 << 21


def start_early(pipeline: str) -> None:
    """Have DuckDB start, and parse the audits, while the first input is read."""

    def parse_audits(connection: Connection) -> None:
        with suppress(ModelError):  # the audit itself reports it
            checks.audits(connection, pipeline, thorough=False)

    pool.start_early(parse_audits)


@contextmanager
def views_of(runs: Sequence[Run], alone: bool = True) -> Iterator[Views]:
    """One run `alone`, or else the stored tables of some runs of one job."""
    first = runs[0]
    with pool.borrowed(first.folder.parent, first.memory, first.threads) as connection:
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
