"""The files that a table is exported as, and how each of them is written.

In the *layout* `single` a table is one file. In `by_input` it is a folder, with a file for each job
and input. A file's *version* is a digest that changes whenever its rows may have, so a file is
written again only when that differs from the one that the lake has recorded.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from gridlake.base.connection import Connection, querying
from gridlake.base.text import identifier, literal
from gridlake.base.threads import checkpoint
from gridlake.engine import stored_runs
from gridlake.lake import parquet, result_files
from gridlake.lake.model_index import Versions
from gridlake.lake.parquet import Columns
from gridlake.lake.records import RunHeader, Stamp, digest
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.views import RunFiles, read_parquet
from gridlake.project.definition import Layout
from gridlake.project.ownership import STATE_KEY
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline

_ROWS_AT_ONCE = 1 << 20
# For a table that is not split by input, or has no inputs: readers must still find its columns.
_ALL_ROWS_FILE = "all.parquet"


@dataclass(frozen=True)
class ExportFile:
    """One file that an export is to hold, and the function that writes it."""

    name: str  # its path below the destination
    table: Model
    version: str  # changes whenever its rows or its columns may have
    write: Callable[[dict[str, str], Path], None]  # takes more Parquet metadata, and the path
    uses_duckdb: bool = False
    is_volatile: bool = False  # its rows may differ although its version does not
    run: RunHeader | None = None  # set if it holds the rows of just this run


def table_path(table: Model, layout: Layout) -> str:
    """Return the path of a table's file below the destination, or of its folder with a slash."""
    path = table.name if table.schema == LAKE_SCHEMA else f"{table.schema}/{table.name}"
    return f"{path}.parquet" if layout == "single" else f"{path}/"


def has_a_file_per_run(table: Model, layout: Layout) -> bool:
    """Return whether a table is exported as a file for each run, as a pipeline's is `by_input`."""
    return layout == "by_input" and table.schema not in (LAKE_SCHEMA, PROJECT_SCHEMA)


def _file_name(job: object, input: object) -> str:
    """Name the file of a job and an input: some words of the input's name, and a digest of both."""
    words = re.findall(r"[a-z0-9]+", str(input).rpartition("/")[2].lower())
    return f"{'-'.join(words)[:40] or 'input'}-{digest(repr(job), repr(input))}.parquet"


def _can_write_run_by_run(pipeline: Pipeline | None, table: Model, runs: list[RunFiles]) -> bool:
    """Whether every run stores a table or has a twin's help with it. DuckDB is slower then."""
    if not (pipeline and table.in_key_order) or len(table.key) < 2:
        return False

    def has_a_twin(run: RunFiles) -> bool:
        return any(node.step for node in stored_runs.plan_for(pipeline, run, table).values())

    return all(run.holds(table) or has_a_twin(run) for run in runs)


def _sql_equals(expression: str, value: str | None) -> str:
    return f"{expression} is null" if value is None else f"{expression} = {literal(value)}"


@dataclass
class FilePlanner:
    """Lists the files that the tables of a snapshot are exported as."""

    connection: Connection | None  # a table with a file per run needs none
    snapshot: Snapshot
    jobs: Sequence[str]  # those that the export is limited to, if it is
    memory: int  # for one file
    scratch: Path

    @cached_property
    def versions(self) -> Versions:
        """The versions of the snapshot's tables and models."""
        return self.snapshot.versions(self.snapshot.models)

    def _runs(self, table: Model) -> list[RunHeader]:
        return [run for run in self.snapshot.current if run.pipeline == table.schema]

    def _frames(self, table: Model, runs: list[RunHeader]) -> Iterator[tuple[Stamp, Columns]]:
        columns = [column.name for column in table.own_columns]
        pipeline = self.snapshot.pipelines[table.schema]
        for run in map(self.snapshot.lake.files, runs):
            with stored_runs.parts_of(pipeline, run, table, self.memory) as parts:
                for frame in parquet.frames(parts, columns, _ROWS_AT_ONCE):
                    checkpoint()
                    yield run.stamp, frame

    def _write_runs(
        self, table: Model, runs: list[RunHeader], state: str, metadata: dict[str, str], path: Path
    ) -> None:
        parquet.write(table, self._frames(table, runs), path, {STATE_KEY: state, **metadata})

    def _write_query(self, query: str, state: str, metadata: dict[str, str], path: Path) -> None:
        assert self.connection
        with querying(self.connection):
            result_files.save_parquet(
                self.connection.sql(query), path, {STATE_KEY: state, **metadata}
            )

    def _single_file(self, table: Model, name: str) -> ExportFile:
        """Return the file that holds all of a table's rows."""
        version = self.versions.of_table(table.full_name)
        state = digest(version, *self.jobs)
        if self.jobs:
            version = state
        runs = self._runs(table)
        pipeline = self.snapshot.pipelines.get(table.schema)
        if _can_write_run_by_run(pipeline, table, list(map(self.snapshot.lake.files, runs))):
            return ExportFile(name, table, version, partial(self._write_runs, table, runs, state))
        query = f"from {table.sql_name}"
        if self.jobs and table.schema == LAKE_SCHEMA and table.name != "health":
            query += f" where job in ({', '.join(map(literal, self.jobs))})"
        write = partial(self._write_query, query, state)
        is_volatile = self.versions.is_volatile(table.full_name)
        return ExportFile(name, table, version, write, uses_duckdb=True, is_volatile=is_volatile)

    def _files_by_run(self, table: Model, folder: str) -> Iterator[ExportFile]:
        """Yield a file for each current run of a table's pipeline, or one with no rows."""
        definition = self.versions.of_definition(table.schema)
        runs = self._runs(table)
        if not runs:
            write = partial(self._write_runs, table, [], definition)
            yield ExportFile(folder + _ALL_ROWS_FILE, table, definition, write)
        for run in runs:
            version = f"{run.run_id} {definition}"
            write = partial(self._write_runs, table, [run], version)
            yield ExportFile(folder + self._file_names[run.run_id], table, version, write, run=run)

    @cached_property
    def _file_names(self) -> dict[str, str]:
        return {run.run_id: _file_name(run.job, run.input) for run in self.snapshot.current}

    def _files_by_input_column(self, table: Model, folder: str) -> Iterator[ExportFile]:
        """Yield a file for each job and input that occurs in a table's rows.

        A model may mix its inputs in any way, so each file's version is a hash of its rows. The
        whole table is written first, which settles the types for all the files.
        """
        assert self.connection
        path = self.scratch / f"{digest(folder)}.parquet"
        self._single_file(table, name="").write({}, path)
        rows = read_parquet([str(path)])
        job_sql = f"{identifier('job')}::varchar" if table.column("job") else "null"
        input_sql = f"{identifier('input')}::varchar"
        with querying(self.connection):
            columns = self.connection.execute(f"describe from {rows}").fetchall()
            row_hash = "md5_number_lower(to_json(row(*columns(*))))"
            groups = self.connection.execute(
                f"select {job_sql}, {input_sql}, sum({row_hash})::varchar from {rows} group by 1, 2"
            ).fetchall()
        for job, input, sum_of_hashes in groups:
            condition = f"{_sql_equals(job_sql, job)} and {_sql_equals(input_sql, input)}"
            version = digest(repr(columns), sum_of_hashes)
            write = partial(self._write_query, f"from {rows} where {condition}", version)
            name = folder + _file_name(job, input)
            yield ExportFile(name, table, version, write, uses_duckdb=True)

    def files_of(self, table: Model, layout: Layout) -> list[ExportFile]:
        """Return all the files that a table has in a layout, whether or not they are current."""
        path = table_path(table, layout)
        if layout == "single":
            return [self._single_file(table, path)]
        if has_a_file_per_run(table, layout):
            return list(self._files_by_run(table, path))
        if table.column("input"):
            files = list(self._files_by_input_column(table, path))
            if files:
                return files
        return [self._single_file(table, path + _ALL_ROWS_FILE)]
