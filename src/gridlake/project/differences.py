"""Finding how a table differs between two states of a lake, for `gridlake diff`.

Each state's rows are saved as Parquet, and `lake/comparing.py` compares the two files. Runs that
have the same rows in both are not saved. What differs between any two lakes is left out: a run's id
gives way to its job and input, and a lake's *history*, such as the times of its runs and those that
are no longer current, can be ignored.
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
# The types whose hashes tell rows apart. In others, such as lists and hugeints, DuckDB gives some
# different values the same hash.
_WELL_HASHED = (
    {"varchar", "boolean", "float", "double", "date", "timestamp"}
    | {"tinyint", "smallint", "integer", "bigint"}
    | {"utinyint", "usmallint", "uinteger", "ubigint"}
)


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

    def _change(self) -> str:
        if self.before and self.after:
            return "changed"
        return "new" if self.after else "gone"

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
        """Compare the two states, and yield a summary and the comparison itself.

        The rows that differ stay in the connection until the block ends.
        """
        with querying(connection):
            with showing_progress(self.name, connection):
                comparison = Comparison.of(connection, *self.files, self.key)
            difference = Difference(
                self.name,
                self._change(),
                {change: comparison.count(change) for change in CHANGES},
                [comparison.names[index] for index in comparison.new],
                [comparison.names[index] for index in comparison.gone],
                self._retyped_columns(),
            )
            yield difference, comparison


def tables_of(project: Project, snapshots: Sequence[Snapshot]) -> list[str]:
    """Return the names of a project's exported tables and its models, in any of some snapshots."""
    pipelines = {job.pipeline_name for job in project.config_jobs.values()}
    tables: list[Model] = []
    for snapshot in snapshots:
        chosen, _ = exports.exported_tables(snapshot, project)
        tables += chosen
        if not (project.export and project.export.tables):
            # The tables of a pipeline whose last job has left the config would leave the export.
            left = {run.pipeline for run in snapshot.current} - pipelines
            stored, _ = exports.exported_tables(snapshot, Project(project.lake, []))
            tables += [table for table in stored if table.schema in left]
    models = {name for snapshot in snapshots for name in snapshot.models}
    exported = [table.full_name for table in lineage.in_listing_order(tables)]
    return [*dict.fromkeys(name for name in exported if name not in models), *sorted(models)]


def newly_failing_jobs(before: Snapshot, after: Snapshot) -> list[Difference]:
    """Return the jobs that are failing or stale in the later state, and were not so before.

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


def _pipeline_fingerprint(table: Model, state: LakeState) -> str | None:
    pipeline = state.snapshot.pipelines.get(table.schema)
    return pipeline.fingerprint if pipeline else None


def _can_compare_hashes(before: Model, after: Model) -> bool:
    """Whether a table has the same columns in both states, all of types that hash well."""
    earlier = [(column.name, column.type) for column in before.own_columns]
    later = [(column.name, column.type) for column in after.own_columns]
    return bool(later) and earlier == later and all(kind in _WELL_HASHED for _, kind in later)


def _run_ids_by_hash(
    table: Model, state: LakeState, runs: Sequence[RunHeader]
) -> dict[object, str]:
    """Return the ids of some runs, by their job, input and a hash of their rows of a table."""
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
    """Return the ids of the runs whose rows of a pipeline's table are the same in both states."""
    if not (before and after):
        return set()
    earlier_state, later_state = states
    earlier_runs = _runs_of(after, earlier_state)
    later_runs = _runs_of(after, later_state)
    equal: set[str] = set()
    if _pipeline_fingerprint(after, earlier_state) == _pipeline_fingerprint(after, later_state):
        # A run never changes, so one that both states have need not be read.
        equal = {run.run_id for run in earlier_runs} & {run.run_id for run in later_runs}

    # The other runs are compared by a hash of their rows, if they have stored the table.
    earlier_runs = [
        run for run in earlier_runs if run.run_id not in equal and after.name in run.tables
    ]
    later_runs = [run for run in later_runs if run.run_id not in equal and after.name in run.tables]
    if not (earlier_runs and later_runs and _can_compare_hashes(before, after)):
        return equal
    earlier_ids = _run_ids_by_hash(before, earlier_state, earlier_runs)
    later_ids = _run_ids_by_hash(after, later_state, later_runs)
    for content in earlier_ids.keys() & later_ids.keys():
        equal |= {earlier_ids[content], later_ids[content]}
    return equal


def _without_history(table: Model, snapshot: Snapshot) -> Model:
    """Return a table without the columns of history that it has from `runs` and the like.

    They are known by their names. A table that has no others keeps them.
    """
    sources = lineage.upstream(snapshot.tables(), [table])
    times = {name for source in sources for name in _COLUMNS_OF_HISTORY.get(source.full_name, ())}
    columns = tuple(column for column in table.columns if column.name.lower() not in times)
    return replace(table, columns=columns or table.columns)


@dataclass(frozen=True)
class TableSaver:
    """Saves the rows that tables have in two states, below a scratch folder."""

    states: Sequence[LakeState]  # before and after
    scratch: Path
    ignores_history: bool  # whether to leave out what a new lake would have differently

    def _replaces_run_id(self, table: Model) -> bool:
        """Whether a table's run_id gives way to a job and an input.

        It stays in `runs` while history counts, since there it stands for the run itself.
        """
        is_a_history = table.full_name == "runs" and not self.ignores_history
        return table.column("run_id") is not None and not is_a_history

    def _key(self, table: Model) -> list[str]:
        """Return the columns by which the rows of the two states are matched."""
        key = [name.lower() for name in table.key]
        if self._replaces_run_id(table) and "run_id" in key:
            others = (name for name in key if name not in ("run_id", "job", "input"))
            return ["job", "input", *others]
        return key

    def _columns(self, table: Model) -> Iterator[str]:
        """Yield the expressions to select from a table, which the query names `compared`."""
        if self._replaces_run_id(table):
            yield from (f"runs.{name}" for name in ("job", "input") if not table.column(name))
        for column in table.columns:
            if column.name.lower() == "run_id" and self._replaces_run_id(table):
                continue
            value = f"compared.{identifier(column.name)}"
            if self.ignores_history and table.schema == PROJECT_SCHEMA and column.type == "varchar":
                # A run's id is its time, and then a digest of its job and input.
                is_a_run = f"regexp_full_match({value}, {literal(RUN_ID.pattern)})"
                value = f"if({is_a_run}, split_part({value}, '-', 2), {value})"
            yield f"{value} as {identifier(column.name)}"

    def _query(self, table: Model, state: LakeState, equal_runs: Collection[str]) -> str:
        """Return the query for the rows to compare, which leaves out those of `equal_runs`."""
        rows = f"from {table.sql_name} as compared"
        if equal_runs:
            runs = (run for run in _runs_of(table, state) if run.run_id not in equal_runs)
            run_ids = ", ".join(literal(run.run_id) for run in runs)
            rows += f" where run_id in ({run_ids or 'null'})"
        elif self.ignores_history and table.full_name in _ROWS_OF_A_NEW_LAKE:
            rows += f" where {_ROWS_OF_A_NEW_LAKE[table.full_name]}"
        elif self._replaces_run_id(table) and not (table.column("job") and table.column("input")):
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
                source = state
                query = self._query(table, state, equal_runs)
            else:  # it is new or has gone, and the other state gives the columns
                source = self.states[1] if after else self.states[0]
                query = f"{self._query(latest, source, ())} limit 0"
            write = partial(result_files.write_parquet, path=path)
            with querying(source.connection), showing_progress(name, source.connection) as progress:
                source.router.answer(source.snapshot, query, write, progress)
        return SavedTable(name, before, after, self._key(latest), files)
