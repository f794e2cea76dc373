"""SQL over the tables of one run, published or not."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from gridlake import sql
from gridlake.errors import UsageError
from gridlake.lake import parquet, views
from gridlake.lake.catalog import Connection, new_connection
from gridlake.lake.store import Lake
from gridlake.options import unknown
from gridlake.threads import interruptible, on_interrupt


class RunViews:
    """Runs queries as they stand, making the views that they read on first use."""

    def __init__(
        self, connection: Connection, pipeline: str, parts: Callable[[str], list[str]]
    ) -> None:
        self.connection = connection
        self.pipeline = pipeline
        self.parts = parts
        self.done: set[str] = set()

    def _query_for(self, table: sql.Table) -> str:
        if not table.stored:
            return table.text
        # There is one run, and a small constant is far cheaper to join and sort than its id.
        rows = views.over_parts(table, self.parts(table.name))
        return f"select 0::tinyint as run_id, * exclude (run_id, job, input) from ({rows})"

    def prepared(self, query: str) -> str:
        """The query, once all that it reads is there."""
        tables = sql.mentioned(self.pipeline, query)
        if needed := list(views.statements(tables, self._query_for, self.done)):
            self.connection.execute(
                ";".join([f"create schema if not exists {self.pipeline}", *needed])
            )
        return query

    def execute(self, query: str) -> Connection:
        return self.connection.execute(self.prepared(query))


def stamped(table: sql.Table, stamp: tuple[str, ...]) -> str:
    """A query for one run's table, in key order and with that run's id, job and input."""
    front = [
        f"{sql.literal(text)} as {column.name}"
        for column, text in zip(sql.STAMP, stamp, strict=True)
    ]
    order = f" order by {', '.join(table.key[1:])}" if table.key[1:] else ""
    return f"select {', '.join(front)}, * exclude (run_id) from (\n{table.text}){order}"


def read_table(folder: Path, name: str) -> pl.LazyFrame:
    lake, pipeline = Lake.open(folder.parent.parent), folder.parent.name
    tables = sql.tables(pipeline)
    if (table := tables.get(name.removeprefix(f"{pipeline}."))) is None:
        raise UsageError(unknown("table", name, list(tables)))
    run = lake.find(folder.name)
    if table.stored:
        return parquet.scan(lake.parts(run, table.name))
    with new_connection() as connection:
        views_of_run = RunViews(connection, pipeline, lambda each: lake.parts(run, each))
        query = views_of_run.prepared(stamped(table, (run.run_id, run.job, run.input)))

        def compute() -> pl.LazyFrame:
            with on_interrupt(connection.interrupt):
                return pl.DataFrame(connection.sql(query)).lazy()

        return interruptible(compute)
