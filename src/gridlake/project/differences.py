"""Finding how a table differs between two states of a lake.

Each state's rows are saved as Parquet, without what differs between any two lakes, and
lake/comparing.py compares the two files. Runs that have the same rows in both are not saved.
"""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gridlake.base.connection import Connection, querying
from gridlake.base.errors import QueryError
from gridlake.base.progress import showing_progress
from gridlake.base.text import identifier, literal
from gridlake.lake import result_files
from gridlake.lake.comparing import CHANGES, Comparison
from gridlake.lake.records import RUN_ID, RunHeader
from gridlake.lake.snapshot import Snapshot
from gridlake.project import exports
from gridlake.project.definition import Project
from gridlake.project.lake_states import LakeState
from gridlake.spec import lineage
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model

# The columns of the lake's own tables that say when, how fast and by which release a run was made.
_COLUMNS_OF_HISTORY = {
    "runs": ("started_at", "finished_at", "steps", "version"),
    "inputs": ("since",),
    "health": ("checked_at",),
}
# The rows of those tables that a new lake would have too. A trial has no export.
_ROWS_OF_A_NEW_LAKE = {
    "runs": "is_current",
    "inputs": "state != 'retired'",
    "health": "kind != 'export'",
}
# DuckDB gives some different values of other types, such as lists and hugeints, the same hash.
_WELL_HASHED = {"varchar", "boolean", "float", "double", "date", "timestamp"} | {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}


@dataclass(frozen=True)
class Difference:
    """How one table differs."""

    table: str
    change: str = "changed"  # or new, gone or failed
    rows: dict[str, int] = field(default_factory=dict)  # how many were added, removed and changed
    new_columns: Sequence[str] = ()
    gone_columns: Sequence[str] = ()
    retyped_columns: Sequence[tuple[str, str, str]] = ()  # with the earlier and the later type
    error: str | None = None

    @property
    def has_changes(self) -> bool:
        """Whether any of its rows or columns differ."""
        columns = self.new_columns or self.gone_columns or self.retyped_columns
        return bool(columns) or any(self.rows.values())


@dataclass(frozen=True)
class SavedTable:
    """The two states of a table, ready to be compared."""

    name: str
    before: Model | None
    after: Model | None
    key: Sequence[str]
    files: tuple[Path, Path]

    def _retyped_columns(self) -> list[tuple[str, str, str]]:
        if not (self.before and self.after):
            return []
        earlier = {column.name.lower(): column.type for column in self.before.columns}
        return [
            (column.name, earlier[column.name.lower()], column.type)
            for column in self.after.columns
            if earlier.get(column.name.lower(), column.type) != column.type
        ]

    @contextmanager
    def compared(self, connection: Connection) -> Iterator[tuple[Difference, Comparison]]:
        """Compare the two states. The rows that differ are in the connection for the block."""
        with querying(connection):
            with showing_progress(self.name, connection):
                comparison = Comparison.of(connection, *self.files, self.key)
            difference = Difference(
                self.name,
                "changed" if self.before and self.after else "new" if self.after else "gone",
                {change: comparison.count(change) for change in CHANGES},
                [comparison.names[place] for place in comparison.new],
                [comparison.names[place] for place in comparison.gone],
                self._retyped_columns(),
            )
            yield difference, comparison


def tables_of(project: Project, snapshots: Sequence[Snapshot]) -> list[str]:
    """The names of a project's exported tables and of its models, in any of some snapshots."""
    pipelines = {job.pipeline_name for job in project.config_jobs.values()}
    tables: list[Model] = []
    for snapshot in snapshots:
        tables += exports.chosen(snapshot, project)[0]
        if not (project.export and project.export.tables):
            # The tables of a pipeline whose last job has left the config would leave the export.
            left = {run.pipeline for run in snapshot.current} - pipelines
            stored, _ = exports.chosen(snapshot, Project(project.lake, []))
            tables += [table for table in stored if table.schema in left]
    models = {name for snapshot in snapshots for name in snapshot.models}
    exported = [table.full_name for table in lineage.in_listing_order(tables)]
    return [*dict.fromkeys(name for name in exported if name not in models), *sorted(models)]


def jobs_in_trouble(before: Snapshot, after: Snapshot) -> list[Difference]:
    """The jobs that are failing or stale in the later state, and were not so in the earlier.

    Such a job keeps its last good rows, so its tables may seem not to differ.
    """
    earlier = {(job.name, job.error) for job in before.health if job.kind == "job"}
    return [
        Difference(
            f"job {job.name}",
            "failed",
            error=f"job {job.name} is {job.state} in {after.lake.root}: {job.error}",
        )
        for job in after.health
        if job.kind == "job" and job.state != "ok" and (job.name, job.error) not in earlier
    ]


def require_working(name: str, snapshots: Sequence[Snapshot]) -> None:
    """Raise QueryError if a name is that of a model that has failed in one of some snapshots."""
    for snapshot in reversed(snapshots):
        for full_name, entry in snapshot.models.items():
            if entry.error and name in (full_name, entry.source.name):
                raise QueryError(f"{full_name} has failed in {snapshot.lake.root}: {entry.error}")


def _runs_of(table: Model, state: LakeState) -> list[RunHeader]:
    return [run for run in state.snapshot.current if run.pipeline == table.schema]


def _can_compare_hashes(before: Model, after: Model) -> bool:
    earlier, later = (
        [(column.name, column.type) for column in table.own_columns] for table in (before, after)
    )
    return bool(later) and earlier == later and all(kind in _WELL_HASHED for _, kind in later)


def _hashes(table: Model, state: LakeState, runs: Sequence[RunHeader]) -> dict[object, str]:
    """The ids of some runs, by their job, their input and a hash of their rows of a table."""
    columns = ", ".join(identifier(column.name) for column in table.own_columns)
    run_ids = ", ".join(literal(run.run_id) for run in runs)
    # The second hash mixes the bits of the first, so that two changes do not cancel out in the sum.
    query = (
        f"select run_id, count(*), sum(hash(hash({columns}))) from {table.sql_name} "
        f"where run_id in ({run_ids}) group by run_id"
    )
    with querying(state.connection), showing_progress(table.full_name, state.connection):
        sums = {run_id: tuple(rest) for run_id, *rest in state.connection.sql(query).fetchall()}
    return {(run.job, run.input, sums.get(run.run_id)): run.run_id for run in runs}


def _equal_runs(before: Model | None, after: Model | None, states: Sequence[LakeState]) -> set[str]:
    """The ids of the runs whose rows of a pipeline's table are the same in both states."""
    if not (before and after):
        return set()
    pipelines = [state.snapshot.pipelines.get(after.schema) for state in states]
    runs = [_runs_of(after, state) for state in states]
    equal: set[str] = set()
    if len({pipeline and pipeline.fingerprint for pipeline in pipelines}) == 1:
        # A run never changes, so one that both states have need not be read.
        equal = {run.run_id for run in runs[0]} & {run.run_id for run in runs[1]}
    stored = [
        [run for run in of_state if run.run_id not in equal and after.name in run.tables]
        for of_state in runs
    ]
    if not (all(stored) and _can_compare_hashes(before, after)):
        return equal
    earlier, later = _hashes(before, states[0], stored[0]), _hashes(after, states[1], stored[1])
    for rows in earlier.keys() & later.keys():
        equal |= {earlier[rows], later[rows]}
    return equal


def _without_history(table: Model, snapshot: Snapshot) -> Model:
    """A table without the times that it has from `runs` and the like, by their names."""
    sources = lineage.upstream(snapshot.tables(), [table])
    times = {name for source in sources for name in _COLUMNS_OF_HISTORY.get(source.full_name, ())}
    columns = tuple(column for column in table.columns if column.name.lower() not in times)
    return replace(table, columns=columns or table.columns)


@dataclass(frozen=True)
class Saver:
    """Saves the rows that tables have in two states, below a scratch folder."""

    states: Sequence[LakeState]  # before and after
    scratch: Path
    ignores_history: bool  # whether to leave out what a new lake would have differently

    def _names_runs(self, table: Model) -> bool:
        """Whether its run_id stands for a job and an input. In a history it is the run itself."""
        is_a_history = table.full_name == "runs" and not self.ignores_history
        return table.column("run_id") is not None and not is_a_history

    def _key(self, table: Model) -> list[str]:
        key = [name.lower() for name in table.key]
        if self._names_runs(table) and "run_id" in key:
            others = (name for name in key if name not in ("run_id", "job", "input"))
            return ["job", "input", *others]
        return key

    def _columns(self, table: Model) -> Iterator[str]:
        """What is selected from a table, which the query names `compared`."""
        if self._names_runs(table):
            yield from (f"runs.{name}" for name in ("job", "input") if not table.column(name))
        for column in table.columns:
            if column.name.lower() == "run_id" and self._names_runs(table):
                continue
            value = f"compared.{identifier(column.name)}"
            if self.ignores_history and table.schema == PROJECT_SCHEMA and column.type == "varchar":
                # A run's id is its time, and then a digest of its job and input.
                is_a_run = f"regexp_full_match({value}, {literal(RUN_ID.pattern)})"
                value = f"if({is_a_run}, split_part({value}, '-', 2), {value})"
            yield f"{value} as {identifier(column.name)}"

    def _query(self, table: Model, state: LakeState, equal_runs: Collection[str]) -> str:
        rows = f"from {table.sql_name} as compared"
        if equal_runs:
            runs = (run for run in _runs_of(table, state) if run.run_id not in equal_runs)
            rows += f" where run_id in ({', '.join(literal(run.run_id) for run in runs) or 'null'})"
        elif self.ignores_history and table.full_name in _ROWS_OF_A_NEW_LAKE:
            rows += f" where {_ROWS_OF_A_NEW_LAKE[table.full_name]}"
        elif self._names_runs(table) and not (table.column("job") and table.column("input")):
            rows += f" left join {LAKE_SCHEMA}.runs on runs.run_id = compared.run_id::varchar"
        return f"select {', '.join(self._columns(table))} {rows}"

    def _table(self, name: str, state: LakeState) -> Model | None:
        table = state.snapshot.tables().get(name)
        return _without_history(table, state.snapshot) if table and self.ignores_history else table

    def save(self, name: str) -> SavedTable:
        """Save a table's two states. Raises QueryError if one of them cannot be read."""
        require_working(name, [state.snapshot for state in self.states])
        before, after = (self._table(name, state) for state in self.states)
        latest = after or before
        assert latest
        equal_runs = _equal_runs(before, after, self.states)
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        files = folder / "before.parquet", folder / "after.parquet"
        for table, state, path in zip((before, after), self.states, files, strict=True):
            if table:
                source, query = state, self._query(table, state, equal_runs)
            else:  # it is new or has gone, and the other state gives the columns
                source = self.states[1] if after else self.states[0]
                query = f"{self._query(latest, source, ())} limit 0"
            write = partial(result_files.write_parquet, path=path)
            with querying(source.connection), showing_progress(name, source.connection) as progress:
                source.router.answer(source.snapshot, query, write, progress)
        return SavedTable(name, before, after, self._key(latest), files)
