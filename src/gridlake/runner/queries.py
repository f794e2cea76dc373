"""The steps that are SQL: writing a table from its query, and the audits."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gridlake import sql
from gridlake.errors import AuditError
from gridlake.lake.catalog import new_connection
from gridlake.lake.single import RunViews, stamped
from gridlake.runner.run import Run
from gridlake.runner.steps import Executor, Facts, Step
from gridlake.threads import on_interrupt

_LEAST_MEMORY = 256_000_000
_local = threading.local()


@contextmanager
def views_of(run: Run[Any]) -> Iterator[RunViews]:
    """SQL over the tables that the run has written so far."""
    # A new DuckDB costs as much as a small run's queries, so a thread keeps one for its batch.
    wanted = (run.folder.parent, run.memory, run.threads)
    if getattr(_local, "settings", None) != wanted:
        _local.connection = new_connection(
            temp_directory=str(run.folder.parent / f"spill-{os.urandom(8).hex()}"),
            memory_limit=f"{max(run.memory * 2 // 3, _LEAST_MEMORY)}B",
            threads=run.threads,
            enable_external_file_cache=False,
        )
        _local.settings = wanted
    connection = _local.connection
    try:
        with on_interrupt(connection.interrupt):
            yield RunViews(connection, run.pipeline, run.parts)
    except BaseException:
        _local.settings = _local.connection = None
        raise


def write_table(run: Run[Any], name: str, views: RunViews) -> None:
    query = views.prepared(stamped(sql.tables(run.pipeline)[name], run.stamp))
    with run.part(name, 0) as path:
        target = sql.literal(path)
        views.connection.execute(f"copy ({query}) to {target} (format parquet, compression zstd)")


def from_query(name: str, run: Run[Any], executor: Executor) -> None:
    with views_of(run) as views:
        write_table(run, name, views)


def query(table: str) -> Step:
    """The step that stores a table as its SQL file defines it."""
    return Step(table, partial(from_query, table))


def _audit(run: Run[Any], executor: Executor) -> Facts:
    with views_of(run) as views:
        for name, text in sql.audits(run.pipeline, run.settings.audit).items():
            found = views.execute(f"select * from (\n{text}\n) limit 1")
            for row in found.fetchall():
                cells = zip(found.description, row, strict=True)
                example = ", ".join(f"{column[0]}={value}" for column, value in cells)
                raise AuditError(
                    f"the audit {name} failed ({example}), so nothing was published; "
                    "this is a fault in gridlake"
                )
    return {"audited": run.settings.audit}


AUDIT = Step("audit", _audit)
