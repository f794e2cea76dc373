"""Showing what `--debug` has kept of a run. Only `sql --run` sees this.

A loop's working tables are stored beside the run's own tables, under the name TABLE.NAME. A run
that failed has only the tables that it had finished.
"""

from collections import Counter

from gridlake.base.connection import Connection
from gridlake.base.text import literal
from gridlake.lake import views
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.views import RunFiles
from gridlake.spec.model import Pipeline, SqlFile


def _show_working_tables(connection: Connection, pipeline: Pipeline, run: RunFiles) -> None:
    """Make a view of each working table, called NAME, or "TABLE.NAME" if NAME is ambiguous."""
    short_names = {name: name.partition(".")[2] for name in run.parts if "." in name}
    uses = Counter([*short_names.values(), *pipeline.tables])
    for stored_name, short_name in short_names.items():
        view_name = short_name if uses[short_name] == 1 else stored_name
        table = SqlFile(pipeline.name, view_name, path="", text="")
        rows = views.read_parquet(run.parts[stored_name])
        columns = f"{literal(run.stamp.run_id)} as run_id, columns(lambda name: name != 'run_id')"
        connection.execute(views.create(table, f"select {columns} from {rows}", bind=False))


def _refuse_unfinished_tables(connection: Connection, pipeline: Pipeline, run: RunFiles) -> None:
    """Make a query of a table that the run did not finish fail. It would otherwise seem empty."""
    for table in pipeline.tables.values():
        if table.stored and table.name not in run.parts:
            message = f"the run {run.stamp.run_id} failed before it had {table.full_name}"
            connection.execute(views.failing(table, message))


def show(connection: Connection, snapshot: Snapshot) -> None:
    """Add what `--debug` has kept to a connection that shows the snapshot of one run."""
    [run] = snapshot.current
    pipeline = snapshot.pipelines[run.pipeline]
    files = snapshot.lake.files(run)
    _show_working_tables(connection, pipeline, files)
    if run.has_failed:
        _refuse_unfinished_tables(connection, pipeline, files)
