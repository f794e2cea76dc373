"""A model's rows as the inputs of a *follower*, which is a job that runs after others.

Each `input` in the model is one grid, with the *extent* (the height, width and georeference) of the
run that its `run_id` names. Its rows come in any order, so they are put in place in a file of
integer *codes*, one for each distinct value. That file is then fingerprinted and read like any
other input.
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
from gridlake.engine.bands import bands_of_height
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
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
_EXTENT_COLUMNS = ("run_id", "height", "width", "crs", "is_cut_out", *TRANSFORM)
_ROWS_AT_ONCE = 1 << 19


def _require_columns(model: Model) -> None:
    names = {column.name.lower() for column in model.columns}
    if lacking := [name for name in _COLUMNS if name not in names]:
        raise UsageError(
            f"{model.path}: it lacks the column {', '.join(lacking)}; "
            f"a model that feeds a job needs {', '.join(_COLUMNS)}"
        )


def check_model(project: Project, job: Job) -> None:
    """Refuse a job's model if it lacks a column. Any other mistake fails the job when it runs."""
    assert job.model and project.folders
    with (
        suppress(ModelError),
        models.as_view(project.empty_lake(), project.folders, job.model, None) as (_, tables),
    ):
        _require_columns(tables[job.model])


@dataclass
class _GridBuilder:
    """The grid of one input, while its rows come in."""

    folder: Path
    max_values: int
    extent: Extent | None = None
    canvas: Canvas | None = None
    codes: dict[str, int] = field(default_factory=lambda: {"": 0})  # by value; 0 is no-data
    cause: str | None = None  # why it fails

    def set_extent(self, extent: Extent) -> None:
        """Give the grid its extent. Raises InputError if it already has a different one."""
        if self.extent is None:
            self.folder.mkdir()
            self.extent = extent
            self.canvas = Canvas(self.folder / "canvas", extent.height, extent.width)
        elif self.extent != extent:
            raise InputError("rows of runs that are on different grids")

    def add(self, row: Array, col: Array, texts: list[str], text_indices: Array) -> None:
        """Put some cells in place. Each one's value is given as an index into `texts`."""
        assert self.canvas
        distinct, inverse = np.unique(text_indices, return_inverse=True)
        codes = [self.codes.setdefault(texts[index], len(self.codes)) for index in distinct]
        if len(self.codes) > self.max_values + 1:
            raise InputError(f"over {self.max_values:,} different values; raise --max-values")
        self.canvas.put(row, col, np.array(codes, np.uint32)[inverse])

    def save(self) -> Path:
        """Write the grid to a file, and return its path.

        The codes follow the order of the values, so that the same cells give the same bytes.
        """
        assert self.extent and self.canvas
        canvas = self.canvas
        values = sorted(self.codes)
        rank = {value: index for index, value in enumerate(values)}
        recode = np.array([rank[value] for value in self.codes], np.min_scalar_type(len(values)))
        bands = bands_of_height(canvas.height, max(1, _ROWS_AT_ONCE // canvas.width))
        codes = (recode[canvas.rows(band.top, band.bottom)] for band in bands)
        shape = (canvas.height, canvas.width)
        path = arrays.save_codes(codes, shape, values, self.extent.georeference, self.folder)
        canvas.path.unlink()
        return path


@dataclass
class _ModelGrids:
    """All the grids that a job takes from its model, while the model's rows come in."""

    job: Job
    runs: Mapping[str, dict[str, Any]]  # the parameters of the runs that a row may name, by id
    workspace: Path
    by_name: dict[str, _GridBuilder] = field(default_factory=dict)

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
    def _failing_alone(self, grid: _GridBuilder) -> Iterator[None]:
        """Keep an InputError in the block as one grid's failure, so that the others go on."""
        try:
            yield
        except InputError as error:
            grid.cause = grid.cause or f"{self.job.model} gives {error.cause}"

    def _grid(self, run_id: str | None, name: str) -> _GridBuilder:
        """Return the grid of an input, which is begun if it is new, with the extent of a run."""
        folder = self.workspace / f"grid-{len(self.by_name)}"
        grid = self.by_name.setdefault(name, _GridBuilder(folder, self.job.settings.max_values))
        with self._failing_alone(grid):
            grid.set_extent(self._extent_of(run_id))
        return grid

    def add(self, rows: pl.DataFrame) -> None:
        """Put some of the model's rows in place, each in the grid of its input."""
        distinct_values = rows["value"].unique()
        texts = distinct_values.to_list()
        rows = rows.with_columns(pl.col("value").cast(pl.Enum(distinct_values)).to_physical())
        groups = rows.group_by("run_id", "input", maintain_order=True).agg(pl.all(), count=pl.len())
        grids = [
            self._grid(run_id, name) for run_id, name in groups.select("run_id", "input").rows()
        ]
        # The rows of each group lie together in these arrays, between two of the `bounds`.
        row = groups["row"].explode().to_numpy()
        col = groups["col"].explode().to_numpy()
        text_indices = groups["value"].explode().to_numpy()
        bounds = [0, *groups["count"].cum_sum()]
        for grid, (start, stop) in zip(grids, pairwise(bounds), strict=True):
            if grid.cause is None:
                with self._failing_alone(grid):
                    grid.add(row[start:stop], col[start:stop], texts, text_indices[start:stop])


def _frames_of(connection: Connection, model: Model) -> Iterator[pl.DataFrame]:
    """Yield a model's rows in large frames, with each value as text and a null as empty text."""
    is_boolean = any(
        column.name.lower() == "value" and column.type == "boolean" for column in model.columns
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
            # Batches are gathered, since each small file of the lake gives one of its own.
            batches, row_count = [], 0
            for batch in reader:
                batches.append(batch)
                row_count += len(batch)
                if row_count >= _ROWS_AT_ONCE:
                    yield pl.DataFrame(pa.Table.from_batches(batches))
                    batches, row_count = [], 0
            if row_count:
                yield pl.DataFrame(pa.Table.from_batches(batches))
    except OSError as error:  # how Arrow hands on an error that DuckDB meets part way
        raise ModelError(f"{model.path}: {error}") from error


def _parameters_by_run(connection: Connection, snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    """Return each current run's pipeline and the parameters that give its extent, by its id."""
    by_run: dict[str, dict[str, Any]] = {}
    for name in {run.pipeline for run in snapshot.current}:
        table = snapshot.pipelines[name].tables["parameters"]
        wanted = [identifier(column) for column in table.names if column in _EXTENT_COLUMNS]
        with loader.as_model_errors(table.path):
            rows = connection.sql(f"select {', '.join(wanted)} from {table.sql_name}").pl()
        for row in rows.iter_rows(named=True):
            by_run[row["run_id"]] = row | {"pipeline": name}
    return by_run


def _read_grids(project: Project, job: Job, lake: Lake, workspace: Path) -> dict[str, _GridBuilder]:
    """Run a job's model over the runs of the jobs that it follows, and return its grids by name."""
    assert job.model and project.folders
    snapshot = Snapshot.of(lake).of_jobs(project.parent_keys(job))
    snapshot = snapshot.with_pipelines(any_job.pipeline for any_job in project.all_jobs)
    as_view = models.as_view(snapshot, project.folders, job.model, job.settings.memory)
    with as_view as (connection, tables):
        model = tables[job.model]
        _require_columns(model)
        parameters = [pipeline.tables["parameters"] for pipeline in snapshot.pipelines.values()]
        verify.require_undamaged(
            lake, snapshot.current, {}, lineage.upstream(tables, [model, *parameters])
        )
        grids = _ModelGrids(job, _parameters_by_run(connection, snapshot), workspace)
        for rows in _frames_of(connection, model):
            if (rows["input"].fill_null("") == "").any():
                raise ModelError(f"{model.path}: a row has no input")
            grids.add(rows)
    return grids.by_name


def inputs_of(project: Project, job: Job, lake: Lake, workspace: Path) -> list[Input]:
    """Return an input for each grid of a job's model.

    If the model fails, there is just one input, which has the model's name and its error.
    """
    assert job.model
    try:
        grids = _read_grids(project, job, lake, workspace)
    except GridlakeError as error:
        cause = f"the job {job.name} cannot take the rows of {job.model}: {error}"
        return [Input(job.model, workspace, error=ModelError(cause))]
    inputs = []
    for name, grid in sorted(grids.items()):
        if grid.cause:
            inputs.append(Input(name, workspace, error=InputError(grid.cause)))
        else:
            inputs.append(Input(name, grid.save()))
    return inputs
