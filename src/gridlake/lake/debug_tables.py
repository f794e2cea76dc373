"""Showing what `--debug` has kept of a run. Only `sql --run` sees this.

A loop's working tables are stored beside the run's own tables, under the name TABLE.NAME. A run
that failed has only the tables that it had finished.
"""

from collections import Counter

from gridlake.base.connection import Connection
from gridlake.base.text import literal, path_list
from gridlake.lake import views
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.views import RunFiles
from gridlake.spec.model import Pipeline, SqlFile


def _show_working_tables(connection: Connection, pipeline: Pipeline, run: RunFiles) -> None:
    """Each has its own name, unless another table has that too. Then it is "TABLE.NAME"."""
    names = {stored: stored.partition(".")[2] for stored in run.parts if "." in stored}
    uses = Counter([*names.values(), *pipeline.tables])
    for stored, name in names.items():
        table = SqlFile(pipeline.name, name if uses[name] == 1 else stored, "", "")
        rows = f"read_parquet({path_list(run.parts[stored])}, hive_partitioning = false)"
        columns = f"{literal(run.stamp.run_id)} as run_id, columns(lambda name: name != 'run_id')"
        connection.execute(views.create(table, f"select {columns} from {rows}", bind=False))


def _refuse_unfinished_tables(connection: Connection, pipeline: Pipeline, run: RunFiles) -> None:
    """They would otherwise seem to be empty."""
    for table in pipeline.tables.values():
        if table.stored and table.name not in run.parts:
            message = f"the run {run.stamp.run_id} failed before it had {table.full_name}"
            connection.execute(views.failing(table, message))


def show(connection: Connection, snapshot: Snapshot) -> None:
    """Add to a connection that shows the snapshot of one run."""
    [run] = snapshot.current
    pipeline, files = snapshot.pipelines[run.pipeline], snapshot.lake.files(run)
    _show_working_tables(connection, pipeline, files)
    if run.has_failed:
        _refuse_unfinished_tables(connection, pipeline, files)
