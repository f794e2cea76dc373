"""Before a job runs: whether the lake takes its pipeline, and which inputs it has and has lost.

A job that follows others may take a model's rows.
Each `input` in the model is one grid. Its rows come in any order, so they are put in place in a
file of codes, which is then fingerprinted and read like any other input.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from gridlake.base.connection import Connection, querying
from gridlake.base.dense import Array
from gridlake.base.errors import GridlakeError, InputError, ModelError, UsageError
from gridlake.base.progress import showing_progress
from gridlake.base.text import quoted
from gridlake.engine import arrays, inputs
from gridlake.engine.inputs import Gone, Input
from gridlake.engine.job import Job
from gridlake.engine.run import StoredTables
from gridlake.geo.georeference import Extent, Georeference
from gridlake.lake import definitions, verify
from gridlake.lake.history import History, job_key
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import models
from gridlake.project.definition import Project
from gridlake.spec import lineage, loader
from gridlake.spec.model import Model

_COLUMNS = ("run_id", "input", "row", "col", "value")
_ROWS_AT_ONCE = 1 << 19


def _require_columns(model: Model) -> None:
    names = {column.name.lower() for column in model.columns}
    if lacking := [name for name in _COLUMNS if name not in names]:
        raise UsageError(
            f"{model.path}: it lacks the column {', '.join(lacking)}; "
            f"a model that feeds a job needs {', '.join(_COLUMNS)}"
        )


def check_model(project: Project, job: Job) -> None:
    """Refuse a model that lacks a column. Whatever else is wrong with it fails the job."""
    assert job.model and project.folders
    empty = Snapshot(Lake(project.lake, dry_run=True), [], [], [], {})
    empty = empty.with_pipelines(project.pipelines.values())
    with (
        suppress(ModelError),
        models.as_view(empty, project.folders, job.model, None) as (_, tables),
    ):
        _require_columns(tables[job.model])


def _shown(coordinate: float | None) -> str:
    return "null" if coordinate is None else f"{coordinate:.15g}"


@dataclass
class _Grid:
    """One input, while its rows come in."""

    folder: Path
    most_values: int
    extent: Extent | None = None
    values: dict[str, int] = field(default_factory=dict)  # their codes count from 1; 0 is no row
    cause: str | None = None  # why it fails

    def _codes(self, values: pl.Series) -> pl.Series:
        distinct = values.unique()
        codes = [self.values.setdefault(value, len(self.values) + 1) for value in distinct]
        if len(self.values) > self.most_values + 1:
            raise InputError(f"over {self.most_values:,} different values; raise --max-values")
        return values.replace_strict(distinct, codes, return_dtype=pl.UInt32)

    def add(self, extent: Extent, rows: pl.DataFrame) -> None:
        if self.extent not in (None, extent):
            raise InputError("rows of runs that are on different grids")
        mode: Literal["r+", "w+"] = "r+" if self.extent else "w+"
        self.extent, height, width = extent, extent.height, extent.width
        row, col = pl.col("row"), pl.col("col")
        is_on_the_grid = row.is_between(0, height - 1) & col.is_between(0, width - 1)
        is_whole = (row == row.floor()) & (col == col.floor())
        for off in (
            rows.filter(~(is_on_the_grid & is_whole).fill_null(False)).head(1).rows(named=True)
        ):
            cell = f"row {_shown(off['row'])}, col {_shown(off['col'])}"
            raise InputError(f"the cell ({cell}), which is off the grid of {height} x {width}")
        cells = rows.select((row * width + col).cast(pl.Int64)).to_series()
        self.folder.mkdir(exist_ok=True)
        # Mapped anew each time, so that the pages of earlier rows leave the memory.
        codes = np.memmap(self.folder / "codes", np.uint32, mode, shape=height * width)
        is_repeated = (codes[cells.to_numpy()] > 0) | ~cells.is_first_distinct().to_numpy()
        for at in cells.filter(is_repeated).head(1):
            raise InputError(f"two rows for the cell (row {at // width}, col {at % width})")
        codes[cells.to_numpy()] = self._codes(rows["value"]).to_numpy()

    def saved(self) -> Path:
        """With the values in order, so that the same cells always give the same bytes."""
        assert self.extent
        values = sorted({"", *self.values})
        rank = {value: at for at, value in enumerate(values)}
        recode = np.array([0, *map(rank.get, self.values)], np.min_scalar_type(len(values)))

        def bands() -> Iterator[Array]:
            with (self.folder / "codes").open("rb") as file:
                while len(codes := np.fromfile(file, np.uint32, _ROWS_AT_ONCE)):
                    yield recode[codes]
            (self.folder / "codes").unlink()

        shape = self.extent.height, self.extent.width
        return arrays.save_codes(bands(), shape, values, self.extent.georeference, self.folder)


def _rows(connection: Connection, model: Model) -> Iterator[pl.DataFrame]:
    is_boolean = any(
        each.name.lower() == "value" and each.type == "boolean" for each in model.columns
    )
    value = "value::integer" if is_boolean else "value"
    query = (
        'select run_id::varchar as run_id, input::varchar as input, "row"::double as "row", '
        f"col::double as col, coalesce({value}::varchar, '') as value from {model.sql_name}"
    )
    try:
        with (
            loader.naming(model.path),
            querying(connection),
            showing_progress(model.full_name, connection),
        ):
            reader: Any = connection.sql(query).to_arrow_reader(_ROWS_AT_ONCE)
            yield from map(pl.DataFrame, reader)
    except OSError as error:  # how Arrow hands on an error that DuckDB meets part way
        raise ModelError(f"{model.path}: {error}") from error


def _grids(project: Project, job: Job, lake: Lake, workspace: Path) -> dict[str, _Grid]:
    assert job.model and project.folders
    snapshot = Snapshot.of(lake).of_jobs(
        {job_key(project.pipelines[name].name, name) for name in job.after}
    )
    runs = {run.run_id: run for run in snapshot.current}

    @cache
    def extent_of(run_id: str | None) -> Extent:
        if run_id not in runs:
            jobs = ", ".join(job.after)
            raise InputError(f"the run_id {quoted(str(run_id))}, which is no current run of {jobs}")
        parameters = StoredTables(lake.files(runs[run_id]).parts).parameters
        if "crs" not in parameters:
            raise InputError(f"the run_id of a {runs[run_id].pipeline} run, which has no grid")
        if parameters.get("is_cut_out"):
            raise InputError("the run_id of a run with --cut-out, whose rows are not the map's")
        return Extent(
            parameters["height"], parameters["width"], Georeference.of_columns(parameters)
        )

    grids: dict[str, _Grid] = {}
    as_view = models.as_view(snapshot, project.folders, job.model, job.settings.memory)
    with as_view as (connection, tables):
        model = tables[job.model]
        _require_columns(model)
        parameters = [each.tables["parameters"] for each in snapshot.pipelines.values()]
        verify.require_sound(
            lake, snapshot.current, {}, lineage.upstream(tables, [model, *parameters])
        )
        for rows in _rows(connection, model):
            for (run_id, name), own in rows.partition_by("run_id", "input", as_dict=True).items():
                if not name:
                    raise ModelError(f"{model.path}: a row has no input")
                grid = grids.setdefault(
                    name, _Grid(workspace / f"grid-{len(grids)}", job.settings.max_values)
                )
                if grid.cause is None:
                    try:
                        grid.add(extent_of(run_id), own)
                    except InputError as error:
                        grid.cause = f"{job.model} gives {error.cause}"
    return grids


def _fed_inputs(project: Project, job: Job, lake: Lake, workspace: Path) -> list[Input]:
    """Each grid of the job's model. If the model fails, there is one input: the model, with why."""
    assert job.model
    try:
        grids = _grids(project, job, lake, workspace)
    except GridlakeError as error:
        cause = f"the job {job.name} cannot take the rows of {job.model}: {error}"
        return [Input(job.model, workspace, error=ModelError(cause))]
    return [
        Input(name, workspace, error=InputError(grid.cause))
        if grid.cause
        else Input(name, grid.saved())
        for name, grid in sorted(grids.items())
    ]


def find(project: Project, job: Job, history: History, workspace: Path) -> tuple[list[Input], Gone]:
    if job.model:
        found = _fed_inputs(project, job, history.lake, workspace)
        return found, inputs.not_given(history, job, found)
    found = inputs.expand(job.paths, history.lake, workspace)
    if not job.settings.on_missing:
        return found, Gone()
    found = inputs.without_the_gone(history, job, found)
    return found, inputs.find_gone(history, job, found)


def admit_pipelines(project: Project, lake: Lake) -> None:
    """Keep the definitions of a project's own pipelines, unless one would spoil current runs."""
    running = {job.pipeline.name: job.pipeline for job in project.jobs}
    for pipeline in (*running.values(), *project.pipelines.values()):
        if pipeline.is_builtin:
            continue
        kept = definitions.kept(lake, pipeline.name)
        if kept and running.get(pipeline.name) is not pipeline:  # models need only some definition
            continue
        errors = {each.fingerprint: definitions.conflict(lake, pipeline, each) for each in kept}
        for state in History(lake).states() if any(errors.values()) else ():
            run = state.current
            if run and run.pipeline == pipeline.name and (error := errors.get(run.definition)):
                raise error
        if not lake.dry_run:
            definitions.keep(lake, pipeline)
