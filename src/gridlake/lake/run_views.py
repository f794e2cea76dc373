"""SQL over the tables of one run, published or not."""

from collections.abc import Callable, Iterable, Iterator

from gridlake.db.connection import Connection
from gridlake.db.quoting import identifier, literal
from gridlake.graph import builtin
from gridlake.graph.model import Model
from gridlake.lake import views
from gridlake.lake.manifest import Stamp


class RunViews:
    """Makes a connection show one run: a table from its parts, or from its query if it has none.

    With no `stamp`, the parts may be those of several runs.
    """

    def __init__(
        self,
        connection: Connection,
        pipeline: str,
        stamp: Stamp | None,
        parts: Callable[[str], list[str]],
    ) -> None:
        self.connection = connection
        self.pipeline = pipeline
        self.stamp = stamp
        self.parts = parts
        self.made: set[str] = set()

    def _stamped(self, table: Model, rows: str, run_id_type: str | None = None) -> str:
        if self.stamp is None:
            return rows
        run_id, job, input = map(literal, self.stamp)
        # As an enum of one value, the run's id costs next to nothing to join and sort.
        run_id_type = run_id_type or f"enum({run_id})"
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
                yield views.create(table, self._stamped(table, rows), bind=False)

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
