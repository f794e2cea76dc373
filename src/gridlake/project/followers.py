"""A model's rows as the inputs of a job that follows others.

Each `input` in the model is one grid. Its rows come in any order, so they are put in place in a
file of codes, which is then fingerprinted and read like any other input.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gridlake.base.connection import Connection, querying
from gridlake.base.dense import Array
from gridlake.base.errors import GridlakeError, InputError, ModelError, UsageError
from gridlake.base.progress import showing_progress
from gridlake.base.text import identifier, quoted
from gridlake.engine import arrays
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
from gridlake.engine.run import of_height
from gridlake.geo.georeference import TRANSFORM, Extent, Georeference
from gridlake.lake import verify
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import models
from gridlake.project.definition import Project
from gridlake.readers.placing import Canvas
from gridlake.spec import lineage, loader
from gridlake.spec.model import Model

_COLUMNS = ("run_id", "input", "row", "col", "value")
_OF_AN_EXTENT = ("run_id", "height", "width", "crs", "is_cut_out", *TRANSFORM)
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
    with (
        suppress(ModelError),
        models.as_view(project.empty_lake(), project.folders, job.model, None) as (_, tables),
    ):
        _require_columns(tables[job.model])


@dataclass
class _Grid:
    """One input, while its rows come in."""

    folder: Path
    most_values: int
    extent: Extent | None = None
    canvas: Canvas | None = None
    values: dict[str, int] = field(default_factory=lambda: {"": 0})  # with their codes
    cause: str | None = None  # why it fails

    def lies_on(self, extent: Extent) -> None:
        if self.extent is None:
            self.folder.mkdir()
            self.extent = extent
            self.canvas = Canvas(self.folder / "canvas", extent.height, extent.width)
        elif self.extent != extent:
            raise InputError("rows of runs that are on different grids")

    def add(self, row: Array, col: Array, texts: list[str], places: Array) -> None:
        """Each row's value is given as its place among some `texts`."""
        assert self.canvas
        distinct, at = np.unique(places, return_inverse=True)
        codes = [self.values.setdefault(texts[place], len(self.values)) for place in distinct]
        if len(self.values) > self.most_values + 1:
            raise InputError(f"over {self.most_values:,} different values; raise --max-values")
        self.canvas.put(row, col, np.array(codes, np.uint32)[at])

    def saved(self) -> Path:
        """With the values in order, so that the same cells always give the same bytes."""
        assert self.extent and self.canvas
        values, canvas = sorted(self.values), self.canvas
        rank = {value: at for at, value in enumerate(values)}
        recode = np.array([rank[value] for value in self.values], np.min_scalar_type(len(values)))
        bands = of_height(canvas.height, max(1, _ROWS_AT_ONCE // canvas.width))
        codes = (recode[canvas.rows(band.top, band.bottom)] for band in bands)
        shape, place = (canvas.height, canvas.width), self.extent.georeference
        path = arrays.save_codes(codes, shape, values, place, self.folder)
        canvas.path.unlink()
        return path


@dataclass
class _Grids:
    """All that a job takes from its model."""

    job: Job
    runs: Mapping[str, dict[str, Any]]  # the parameters of those that it may name, by id
    workspace: Path
    by_name: dict[str, _Grid] = field(default_factory=dict)

    def _extent_of(self, run_id: str | None) -> Extent:
        if run_id is None or run_id not in self.runs:
            jobs = ", ".join(self.job.after)
            raise InputError(f"the run_id {quoted(str(run_id))}, which is no current run of {jobs}")
        parameters = self.runs[run_id]
        if "crs" not in parameters or parameters["height"] is None:
            raise InputError(f"the run_id of a {parameters['pipeline']} run, which has no grid")
        if parameters.get("is_cut_out"):
            raise InputError("the run_id of a run with --cut-out, whose rows are not the map's")
        return Extent(
            parameters["height"], parameters["width"], Georeference.of_columns(parameters)
        )

    @contextmanager
    def _failing_alone(self, grid: _Grid) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            grid.cause = grid.cause or f"{self.job.model} gives {error.cause}"

    def _grid(self, run_id: str | None, name: str) -> _Grid:
        folder = self.workspace / f"grid-{len(self.by_name)}"
        grid = self.by_name.setdefault(name, _Grid(folder, self.job.settings.max_values))
        with self._failing_alone(grid):
            grid.lies_on(self._extent_of(run_id))
        return grid

    def add(self, rows: pl.DataFrame) -> None:
        texts = rows["value"].unique()
        rows = rows.with_columns(pl.col("value").cast(pl.Enum(texts)).to_physical())
        groups = rows.group_by("run_id", "input", maintain_order=True).agg(pl.all(), count=pl.len())
        grids = [self._grid(*each) for each in groups.select("run_id", "input").rows()]
        row, col, places = (groups[name].explode().to_numpy() for name in ("row", "col", "value"))
        ends, known = [0, *groups["count"].cum_sum()], texts.to_list()
        for grid, (start, stop) in zip(grids, pairwise(ends), strict=True):
            if grid.cause is None:
                with self._failing_alone(grid):
                    grid.add(row[start:stop], col[start:stop], known, places[start:stop])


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
            loader.as_model_errors(model.path),
            querying(connection),
            showing_progress(model.full_name, connection),
        ):
            reader: Any = connection.sql(query).to_arrow_reader(_ROWS_AT_ONCE)
            waiting, count = [], 0  # each small file of the lake gives a batch of its own
            for batch in reader:
                waiting.append(batch)
                if (count := count + len(batch)) >= _ROWS_AT_ONCE:
                    yield pl.DataFrame(pa.Table.from_batches(waiting))
                    waiting, count = [], 0
            if count:
                yield pl.DataFrame(pa.Table.from_batches(waiting))
    except OSError as error:  # how Arrow hands on an error that DuckDB meets part way
        raise ModelError(f"{model.path}: {error}") from error


def _parameters_by_run(connection: Connection, snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name in {run.pipeline for run in snapshot.current}:
        table = snapshot.pipelines[name].tables["parameters"]
        wanted = [identifier(each) for each in table.names if each in _OF_AN_EXTENT]
        with loader.as_model_errors(table.path):
            rows = connection.sql(f"select {', '.join(wanted)} from {table.sql_name}").pl()
        found |= {row["run_id"]: row | {"pipeline": name} for row in rows.iter_rows(named=True)}
    return found


def _grids(project: Project, job: Job, lake: Lake, workspace: Path) -> dict[str, _Grid]:
    assert job.model and project.folders
    parents = {project.config_jobs[name].key for name in job.after}
    snapshot = Snapshot.of(lake).of_jobs(parents)
    snapshot = snapshot.with_pipelines(other.pipeline for other in project.all_jobs)
    as_view = models.as_view(snapshot, project.folders, job.model, job.settings.memory)
    with as_view as (connection, tables):
        model = tables[job.model]
        _require_columns(model)
        parameters = [each.tables["parameters"] for each in snapshot.pipelines.values()]
        verify.require_undamaged(
            lake, snapshot.current, {}, lineage.upstream(tables, [model, *parameters])
        )
        grids = _Grids(job, _parameters_by_run(connection, snapshot), workspace)
        for rows in _rows(connection, model):
            if (rows["input"].fill_null("") == "").any():
                raise ModelError(f"{model.path}: a row has no input")
            grids.add(rows)
    return grids.by_name


def inputs_of(project: Project, job: Job, lake: Lake, workspace: Path) -> list[Input]:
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
