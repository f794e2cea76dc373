"""SQL over the tables of one run, published or not."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import polars as pl

from gridlake.db.connection import Connection, new_connection
from gridlake.db.quoting import identifier, literal
from gridlake.errors import UsageError, unknown
from gridlake.graph import builtin
from gridlake.graph.model import Model
from gridlake.lake import parquet, views
from gridlake.lake.integrity import sound_run
from gridlake.lake.manifest import Stamp
from gridlake.lake.store import Lake
from gridlake.threads import interruptible, on_interrupt


class RunViews:
    """Makes a connection show one run: a table from its parts, or from its query if it has none."""

    def __init__(
        self, connection: Connection, pipeline: str, stamp: Stamp, parts: Callable[[str], list[str]]
    ) -> None:
        self.connection = connection
        self.pipeline = pipeline
        self.stamp = stamp
        self.parts = parts
        self.made: set[str] = set()

    def _stamped(self, table: Model, rows: str, run_id_type: str) -> str:
        run_id, job, input = map(literal, self.stamp)
        return (
            f"select {run_id}::{run_id_type} as run_id, {job} as job, {input} as input, "
            f"{views.own_names(table, 'own')} from ({rows}\n) as own"
        )

    def _statements(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            if name not in self.made:
                self.made.add(name)
                table = builtin.all_tables()[name]
                parts = self.parts(table.name)
                if parts or table.query is None:
                    rows = views.over_parts(table, parts)
                else:
                    yield from self._statements(table.reads)
                    rows = table.query
                # As an enum of one value, the run's id costs next to nothing to join and sort.
                run_id_type = f"enum({literal(self.stamp.run_id)})"
                yield views.create(table, self._stamped(table, rows, run_id_type))

    def provide(self, names: Iterable[str]) -> None:
        """Make the views of some tables, and of all that those read."""
        if statements := list(self._statements(names)):
            schema = f"create schema if not exists {self.pipeline}; use {self.pipeline}"
            self.connection.execute(";".join([schema, *statements]))

    def computed(self, table: Model) -> str:
        """A query that computes the run's table, in the order of its key."""
        self.provide(table.reads)
        query = self._stamped(table, table.query or table.no_rows(), "varchar")
        key = [identifier(name) for name in table.key if name != "run_id"]
        return f"{query} order by {', '.join(key)}" if key else query


def read_table(folder: Path, name: str) -> pl.LazyFrame:
    """A table of the run that is published in `folder`."""
    lake, pipeline = Lake.open(folder.parent.parent), folder.parent.name
    tables = builtin.tables(pipeline)
    if (table := tables.get(name.removeprefix(f"{pipeline}."))) is None:
        raise UsageError(unknown("table", name, list(tables)))
    run = sound_run(lake, pipeline, folder.name)
    parts = lake.parts(run, table.name)
    if parts and not views.columns_to_cast(table):
        return parquet.scan(parts)
    with new_connection() as connection:
        run_views = RunViews(connection, pipeline, run.stamp, lambda each: lake.parts(run, each))
        query = views.over_parts(table, parts) if parts else run_views.computed(table)

        def compute() -> pl.LazyFrame:
            with on_interrupt(connection.interrupt):
                return pl.DataFrame(connection.sql(query)).lazy()

        return interruptible(compute)
