"""The tables of a run that is in the lake, for exports, pictures and `Result.table()`.

What the run did not store, or stored with fewer columns, is computed into a scratch folder by the
same twins and queries as in a new run. So they serve a run of any engine and any release.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gridlake.base import machine
from gridlake.base.dense import Array
from gridlake.base.errors import UsageError, unknown
from gridlake.base.threads import interruptible
from gridlake.engine.plan import Plan, Planner, build, tables_written_by
from gridlake.engine.run import Run
from gridlake.engine.steps import twin_of
from gridlake.engine.stored_tables import StoredTables
from gridlake.geo.georeference import Extent, Georeference
from gridlake.lake import definitions, parquet
from gridlake.lake.integrity import readable_run
from gridlake.lake.records import Manifest
from gridlake.lake.store import Lake
from gridlake.lake.views import RunFiles
from gridlake.spec.model import Model, Pipeline


def plan_for(pipeline: Pipeline, files: RunFiles, table: Model) -> Plan:
    """Return the plan that computes a table of a published run. It is empty if the run holds it."""
    if files.holds(table):
        return {}
    tables = pipeline.tables
    # Only views: the twin of a table that every run stores needs the input, which is not at hand.
    views = [
        name for name in tables if not tables[name].stored and not files.selection(tables[name])
    ]
    twins = {name: steps for name in views if (steps := twin_of(pipeline, name))}
    planner = Planner(
        pipeline,
        steps=[step for steps in twins.values() for step in steps],
        stored={table.name, *twins, *files.parts},
        available={name for name in tables if files.holds(tables[name])},
    )
    return planner.plan([table.name])


@contextmanager
def parts_of(
    pipeline: Pipeline,
    files: RunFiles,
    table: Model,
    memory: int,
    on_step: Callable[[str, float], None] | None = None,
) -> Iterator[list[str]]:
    """Yield Parquet files with all of a table's rows and columns, which last as long as the block.

    `on_step` hears of each step as it begins, with the share of them that are done.
    """
    plan = plan_for(pipeline, files, table)
    if not plan:
        yield files.parts[table.name]
        return
    with tempfile.TemporaryDirectory() as workspace:
        run = Run(
            pipeline,
            files.stamp,
            folder=Path(workspace, "run"),
            memory=memory,
            threads=machine.cores(),
            stores=tables_written_by(plan),
            published=files,
            is_scratch=True,
        )
        run.draft.mkdir(parents=True)
        returned: dict[str, object] = {}
        for name, node in plan.items():
            if on_step:
                on_step(name, len(returned) / len(plan))
            returned[name] = build(node, run, [returned[earlier] for earlier in node.after])
        yield run.files().parts[table.name]


def read_table(folder: Path, name: str) -> pl.LazyFrame:
    """Return a table of the run that is published in `folder`, computing it if it is not stored."""
    run = StoredRun.at(folder)
    pipeline = run.pipeline
    files = run.lake.files(run.manifest)
    table = pipeline.tables.get(name.removeprefix(f"{pipeline.name}."))
    if table is None:
        raise UsageError(unknown("table", name, list(pipeline.tables)))
    if files.holds(table):
        return parquet.scan(files.parts[table.name])

    def compute() -> pl.DataFrame:
        with parts_of(pipeline, files, table, machine.memory_for_data(None)) as parts:
            return parquet.scan(parts).collect()

    rows = interruptible(compute).lazy()
    return rows.sort(table.key) if twin_of(pipeline, table.name) else rows


class Window(NamedTuple):
    """Some rows and columns of a grid. Their ranges may skip cells."""

    rows: range
    cols: range


@dataclass(frozen=True)
class StoredRun:
    """A run that is published in a lake."""

    lake: Lake
    manifest: Manifest

    @classmethod
    def at(cls, folder: Path) -> "StoredRun":
        """Open the run that is published in `folder`."""
        lake = Lake.open(folder.parent.parent)
        return cls(lake, readable_run(lake, folder.parent.name, folder.name))

    @cached_property
    def pipeline(self) -> Pipeline:
        return definitions.of_run(self.lake, self.manifest)

    @cached_property
    def tables(self) -> StoredTables:
        return StoredTables(self.lake.files(self.manifest).parts)

    def grid(self) -> dict[str, Any]:
        """Return the run's parameters. Raises UsageError unless its cells are those of a map."""
        parameters = self.tables.parameters
        if "crs" not in parameters or parameters["height"] is None:
            raise UsageError(f"a {self.manifest.pipeline} run has no raster")
        if parameters.get("is_cut_out"):
            raise UsageError(
                "the zones of this run are cut out and may overlap, so they make no raster of the "
                "map; try `gridlake polygons`"
            )
        return parameters

    @property
    def extent(self) -> Extent:
        """The grid's size and georeference, which is planar if the run took it as that."""
        parameters = self.tables.parameters
        is_planar = bool(parameters.get("is_planar"))
        georeference = replace(Georeference.of_columns(parameters), is_planar=is_planar)
        return Extent(*self.tables.shape, georeference)

    @property
    def window(self) -> Window:
        """The cells that it has results for, which with the option `step` are not all."""
        step = self.tables.parameters.get("step", 1)
        return Window(*(range(0, side, step) for side in self.tables.shape))

    def laid_out(self, cells: pl.LazyFrame, value: pl.Expr, window: Window, fill: float) -> Array:
        """Return a window of a table of cells as an array of `value`, with `fill` for the rest."""
        for name, span in zip(("row", "col"), window, strict=True):
            offset = pl.col(name) - span.start
            inside = pl.col(name).is_between(span.start, span.stop - 1) & (offset % span.step == 0)
            cells = cells.filter(inside).with_columns(offset // span.step)
        rows, cols, values = cells.select("row", "col", value).collect().get_columns()
        array = np.full((len(window.rows), len(window.cols)), fill)
        array[rows.to_numpy(), cols.to_numpy()] = values.to_numpy()
        return array


class Raster(NamedTuple):
    """One band of a raster file on a run's grid. `cells` gives its values in a window."""

    name: str
    dtype: str
    nodata: float
    cells: Callable[[Window], Array]
