"""The files that a table is exported as: a single one, or one for each job and input."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from gridlake.base.connection import Connection, querying
from gridlake.base.text import identifier, literal, path_list
from gridlake.base.threads import checkpoint
from gridlake.engine import stored_runs
from gridlake.lake import parquet, result_files
from gridlake.lake.model_index import Versions
from gridlake.lake.parquet import Columns
from gridlake.lake.records import RunHeader, Stamp, digest
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.views import RunFiles
from gridlake.project.definition import Layout
from gridlake.project.destinations import STATE
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline

_ROWS_AT_ONCE = 1 << 20
_ALL = "all.parquet"  # also for a table of no inputs, so that readers still find its columns


@dataclass(frozen=True)
class File:
    name: str  # its path below the destination
    table: Model
    version: str  # changes whenever its rows or its columns may have
    write: Callable[[dict[str, str], Path], None]  # with some more metadata
    is_by_duckdb: bool = False
    is_volatile: bool = False  # its rows may differ although its version does not
    run: RunHeader | None = None  # set if it holds the rows of this one alone


def place_of(table: Model, layout: Layout) -> str:
    """A table's file; or its folder, with a slash at the end."""
    path = table.name if table.schema == LAKE_SCHEMA else f"{table.schema}/{table.name}"
    return f"{path}.parquet" if layout == "single" else f"{path}/"


def has_a_file_per_run(table: Model, layout: Layout) -> bool:
    return layout == "by_input" and table.schema not in (LAKE_SCHEMA, PROJECT_SCHEMA)


def _file_name(job: object, input: object) -> str:
    words = re.findall(r"[a-z0-9]+", str(input).rpartition("/")[2].lower())
    return f"{'-'.join(words)[:40] or 'input'}-{digest(repr(job), repr(input))}.parquet"


def _goes_run_by_run(pipeline: Pipeline | None, table: Model, runs: list[RunFiles]) -> bool:
    """Whether every run holds the table, or has a twin's help with it. DuckDB is slower then."""
    if not (pipeline and table.in_key_order) or len(table.key) < 2:
        return False
    return all(
        run.holds(table)
        or any(node.step for node in stored_runs.plan_for(pipeline, run, table).values())
        for run in runs
    )


@dataclass
class Layouts:
    connection: Connection | None  # which a table with a file per run does not need
    snapshot: Snapshot
    jobs: Sequence[str]
    memory: int  # for one file
    scratch: Path

    @cached_property
    def versions(self) -> Versions:
        return self.snapshot.versions(self.snapshot.models)

    def _runs(self, table: Model) -> list[RunHeader]:
        return [run for run in self.snapshot.current if run.pipeline == table.schema]

    def _frames(self, table: Model, runs: list[RunHeader]) -> Iterator[tuple[Stamp, Columns]]:
        columns = [each.name for each in table.own_columns]
        pipeline = self.snapshot.pipelines[table.schema]
        for run in map(self.snapshot.lake.files, runs):
            with stored_runs.parts_of(pipeline, run, table, self.memory) as parts:
                for frame in parquet.frames(parts, columns, _ROWS_AT_ONCE):
                    checkpoint()
                    yield run.stamp, frame

    def _write_runs(
        self, table: Model, runs: list[RunHeader], state: str, metadata: dict[str, str], path: Path
    ) -> None:
        parquet.write(table, self._frames(table, runs), path, {STATE: state, **metadata})

    def _write_query(self, query: str, state: str, metadata: dict[str, str], path: Path) -> None:
        assert self.connection
        with querying(self.connection):
            result_files.save_parquet(self.connection.sql(query), path, {STATE: state, **metadata})

    def whole(self, table: Model, name: str) -> File:
        version, runs = self.versions.of_table(table.full_name), self._runs(table)
        state = digest(version, *self.jobs)
        version = state if self.jobs else version
        pipeline = self.snapshot.pipelines.get(table.schema)
        if _goes_run_by_run(pipeline, table, list(map(self.snapshot.lake.files, runs))):
            return File(name, table, version, partial(self._write_runs, table, runs, state))
        query = f"from {table.sql_name}"
        if self.jobs and table.schema == LAKE_SCHEMA and table.name != "health":
            query += f" where job in ({', '.join(map(literal, self.jobs))})"
        write = partial(self._write_query, query, state)
        is_volatile = self.versions.is_volatile(table.full_name)
        return File(name, table, version, write, is_by_duckdb=True, is_volatile=is_volatile)

    def _by_run(self, table: Model, folder: str) -> Iterator[File]:
        release = self.versions.of_definition(table.schema)
        if not (runs := self._runs(table)):
            yield File(folder + _ALL, table, release, partial(self._write_runs, table, [], release))
        for run in runs:
            version = f"{run.run_id} {release}"
            write = partial(self._write_runs, table, [run], version)
            yield File(folder + self._names[run.run_id], table, version, write, run=run)

    @cached_property
    def _names(self) -> dict[str, str]:
        return {run.run_id: _file_name(run.job, run.input) for run in self.snapshot.current}

    def _by_rows(self, table: Model, folder: str, keys: list[str]) -> Iterator[File]:
        """A model may mix its inputs in any way, so each file's version is a hash of its rows.

        The whole is written first, which settles the types for all the files.
        """
        assert self.connection
        self.whole(table, "").write({}, path := self.scratch / f"{digest(folder)}.parquet")
        rows = f"read_parquet({path_list([str(path)])}, hive_partitioning = false)"
        job, input = ["null", *(f"{identifier(key)}::varchar" for key in keys)][-2:]
        with querying(self.connection):
            columns = self.connection.execute(f"describe from {rows}").fetchall()
            hashed = "md5_number_lower(to_json(row(*columns(*))))"
            groups = self.connection.execute(
                f"select {job}, {input}, sum({hashed})::varchar from {rows} group by 1, 2"
            ).fetchall()
        for own_job, own_input, total in groups:
            own = (
                f"{key} is null" if value is None else f"{key} = {literal(value)}"
                for key, value in ((job, own_job), (input, own_input))
            )
            version = digest(repr(columns), total)
            write = partial(self._write_query, f"from {rows} where {' and '.join(own)}", version)
            yield File(
                folder + _file_name(own_job, own_input), table, version, write, is_by_duckdb=True
            )

    def files_of(self, table: Model, layout: Layout) -> list[File]:
        place = place_of(table, layout)
        if layout == "single":
            return [self.whole(table, place)]
        if has_a_file_per_run(table, layout):
            return list(self._by_run(table, place))
        names = [column.name.lower() for column in table.columns]
        keys: list[str] = [key for key in ("job", "input") if key in names]
        found = list(self._by_rows(table, place, keys)) if "input" in keys else []
        return found or [self.whole(table, place + _ALL)]
