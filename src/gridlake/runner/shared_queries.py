"""One query for all the runs of a batch, since a query costs a small run more than all else.

That is right only for a query that never mixes the rows of two runs. So its file must say
`-- keeps runs apart`, and it must read nothing but stored tables. Each function gives the ids of
the runs that it has served. Any other run takes the step alone, and so gets its own error.
"""

from collections.abc import Sequence
from contextlib import suppress

import duckdb
import polars as pl

from gridlake.graph import builtin, checks
from gridlake.runner.checking import can_be_shared
from gridlake.steps.plan import Node
from gridlake.steps.querying import views_of
from gridlake.steps.run import Run


def write_table(node: Node, runs: Sequence[Run]) -> set[str]:
    served: set[str] = set()
    if node.step is not None:
        return served
    table = builtin.tables(runs[0].pipeline)[node.name]
    reads = [builtin.all_tables()[name] for name in table.reads]
    if not (table.query and table.keeps_runs_apart and all(each.stored for each in reads)):
        return served
    with suppress(duckdb.Error, OSError), views_of(runs, alone=False) as views:
        views.provide(table.reads)
        rows = pl.DataFrame(views.connection.sql(table.query)).sort(table.key or "run_id")
        by_run = rows.partition_by("run_id", as_dict=True)
        for run in runs:
            if (own := by_run.get((run.stamp.run_id,))) is not None:
                run.write(table.name, own)
                served.add(run.stamp.run_id)
    return served


def audit(runs: Sequence[Run]) -> set[str]:
    """A run is served if no audit finds a row in it."""
    with suppress(duckdb.Error), views_of(runs, alone=False) as views:
        audits = checks.audits(views.connection, runs[0].pipeline, runs[0].settings.audit)
        if all(map(can_be_shared, audits)):
            passing = {run.stamp.run_id for run in runs}
            for each in audits:
                views.provide(each.reads)
                failing = views.connection.execute(f"select distinct run_id from ({each.query}\n)")
                passing -= {run_id for (run_id,) in failing.fetchall()}
            return passing
    return set()
