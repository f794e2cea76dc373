"""One query for all the runs of a batch, since a query costs a small run more than all else.

That is right only for a query that never mixes the rows of two runs. So its file must say
`-- keeps runs apart`, and it must read nothing but stored tables. Each function gives the ids of
the runs that it has served. Any other run takes the step alone, and so gets its own error.
"""

from collections.abc import Sequence
from contextlib import suppress

import duckdb
import polars as pl

from gridlake.engine.checking import audits_of, can_be_shared
from gridlake.engine.plan import Node
from gridlake.engine.querying import views_of
from gridlake.engine.run import Run


def write_table(node: Node, runs: Sequence[Run]) -> set[str]:
    served: set[str] = set()
    if node.step is not None:
        return served
    table = runs[0].pipeline.tables[node.name]
    if not (table.query and can_be_shared(runs[0].pipeline, table)):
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
        audits = audits_of(runs[0])
        if all(can_be_shared(runs[0].pipeline, each) for each in audits):
            passing = {run.stamp.run_id for run in runs}
            for each in audits:
                views.provide(each.reads)
                failing = views.connection.execute(f"select distinct run_id from ({each.query}\n)")
                passing -= {run_id for (run_id,) in failing.fetchall()}
            return passing
    return set()
