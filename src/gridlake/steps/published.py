"""The tables of a run that is in the lake, for `export` and `Result.table()`.

What the run did not store, or stored with fewer columns, is computed into a scratch folder by the
same twins and queries as in a new run. So they serve a run of any engine and any release.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from gridlake import machine
from gridlake.errors import UsageError, unknown
from gridlake.lake import definitions, parquet
from gridlake.lake.integrity import sound_run
from gridlake.lake.store import Lake
from gridlake.lake.views import RunFiles
from gridlake.spec.model import Model, Pipeline
from gridlake.steps.plan import Plan, Planner, build
from gridlake.steps.run import Run
from gridlake.steps.step import twin_of
from gridlake.threads import interruptible


def plan_for(pipeline: Pipeline, files: RunFiles, table: Model) -> Plan:
    """The nodes that compute a table, which are none if the run holds it."""
    if files.holds(table):
        return {}
    tables = pipeline.tables
    # The twin of a table that every run stores works on the input itself, which is not at hand.
    views = [name for name, each in tables.items() if not each.stored and not files.selection(each)]
    twins = {name: steps for name in views if (steps := twin_of(pipeline.name, name))}
    planner = Planner(
        pipeline,
        steps=[step for steps in twins.values() for step in steps],
        stored={table.name, *twins, *files.parts},
        at_hand={name for name, each in tables.items() if files.holds(each)},
    )
    return planner.plan([table.name])


@contextmanager
def parts_of(pipeline: Pipeline, files: RunFiles, table: Model, memory: int) -> Iterator[list[str]]:
    """Parquet files with all of a table's rows and columns, for as long as the block lasts."""
    if not (plan := plan_for(pipeline, files, table)):
        yield files.parts[table.name]
        return
    with tempfile.TemporaryDirectory() as workspace:
        stores = frozenset(name for node in plan.values() for name in node.writes)
        folder = Path(workspace, "run")
        run = Run(pipeline, files.stamp, folder, memory, machine.cores(), stores, published=files)
        run.draft.mkdir(parents=True)
        returned: dict[str, object] = {}
        for name, node in plan.items():
            returned[name] = build(node, run, [returned[each] for each in node.after])
        yield run.files().parts[table.name]


def read_table(folder: Path, name: str) -> pl.LazyFrame:
    """A table of the run that is published in `folder`."""
    lake = Lake.open(folder.parent.parent)
    run = sound_run(lake, folder.parent.name, folder.name)
    pipeline, files = definitions.of_run(lake, run), lake.files(run)
    if (table := pipeline.tables.get(name.removeprefix(f"{pipeline.name}."))) is None:
        raise UsageError(unknown("table", name, list(pipeline.tables)))
    if files.holds(table):
        return parquet.scan(files.parts[table.name])

    def compute() -> pl.DataFrame:
        with parts_of(pipeline, files, table, machine.memory_for_data(None)) as parts:
            return parquet.scan(parts).collect()

    rows = interruptible(compute).lazy()
    return rows.sort(table.key) if twin_of(pipeline.name, table.name) else rows
