"""Current results as Parquet, for readers that know nothing of the lake.

The lake records each file's checksum or ETag, and the version of the rows that it holds. So one
that is missing, damaged or behind is simply written again.
"""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa

from gridlake.base import buckets, machine
from gridlake.base.connection import Connection, lock_settings
from gridlake.base.errors import GridlakeError, LakeError, ModelError, ServiceError, UsageError
from gridlake.base.text import counted
from gridlake.base.threads import in_threads, interruptible
from gridlake.lake import catalog, health, verify
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project.definition import Layout, Project, StageResult
from gridlake.project.destinations import (
    SIGNATURE,
    Destination,
    DestinationFiles,
    ForeignExportError,
    destination_of,
)
from gridlake.project.layouts import File, Layouts, has_a_file_per_run, place_of
from gridlake.spec import lineage
from gridlake.spec.model import PROJECT_SCHEMA, Model

_MOST_AT_ONCE = 4  # files


@dataclass
class ExportReport(StageResult):
    to: str
    written: list[str] = field(default_factory=list)
    deleted: int = 0
    versions: dict[str, str] = field(default_factory=dict)  # of the tables that it now holds
    is_overtaken: bool = False  # the lake has changed since it was checked, so nothing was written

    def changes(self) -> list[str]:
        exported = [f"exported {counted(len(self.written), 'file')} to {self.to}"]
        deleted = [f"deleted {counted(self.deleted, 'file')} from {self.to}"]
        return (exported if self.written else []) + (deleted if self.deleted else [])


def _meant(
    known: dict[str, Model], names: Sequence[str], is_stored: Callable[[Model], bool]
) -> list[Model]:
    """A pipeline's name stands for an optional table only once a run has stored it."""

    def is_meant(table: Model) -> bool:
        if not table.optional or table.schema == PROJECT_SCHEMA:
            return True
        return table.name in names or table.full_name in names or is_stored(table)

    return list(filter(is_meant, lineage.named(known, names)))


def named(snapshot: Snapshot, names: Sequence[str]) -> list[Model]:
    lake = snapshot.lake

    def is_stored(table: Model) -> bool:
        runs = lake.run_ids(table.schema)
        return any(os.path.exists(f"{lake.root}/{table.schema}/{run}/{table.name}") for run in runs)

    return _meant(snapshot.tables(), names, is_stored)


def _pipelines_that_ran(snapshot: Snapshot) -> list[str]:
    # By its folder, which outlives its runs, so that its last rows leave the export too.
    return [name for name in snapshot.pipelines if (snapshot.lake.root / name).is_dir()]


def everything(snapshot: Snapshot, jobs: Sequence[str]) -> list[Model]:
    """All tables of each pipeline that has run, under any job or some, and the project's models."""
    used = {each.pipeline for each in snapshot.inputs if each.job in jobs}
    schemas = [name for name in _pipelines_that_ran(snapshot) if name in used or not jobs]
    tables = [table for table in named(snapshot, schemas) if table.schema in schemas]
    own = (each for each in snapshot.tables().values() if each.schema == PROJECT_SCHEMA)
    return [*tables, *lineage.in_listing_order(own)]


class _Exporting:
    """One export to one destination. Its lake's lock must be held."""

    def __init__(self, holdings: DestinationFiles, layout: Layout) -> None:
        self.holdings, self.layout = holdings.survey(), layout
        self.to, self.record = holdings.to, holdings.record
        self.done = ExportReport(self.to.shown)
        self.written: list[File] = []

    def _of(self, table: Model, files: Collection[str]) -> list[str]:
        place = place_of(table, self.layout)
        return sorted(file for file in files if file.startswith(place) and not file.endswith("/"))

    def is_current(self, table: Model, version: str) -> bool:
        holdings, recorded = self.holdings, self._of(table, self.record)
        return (
            holdings.holds(place_of(table, self.layout), version)
            and all(holdings.holds(file, self.record[file][0]) for file in recorded)
            and self._of(table, holdings.own | holdings.shared) == recorded
        )

    @contextmanager
    def _failing_alone(self, table: Model) -> Iterator[None]:
        try:
            yield
        except ServiceError:
            raise  # the other files would wait for the same store
        except (GridlakeError, pl.exceptions.PolarsError, pa.ArrowException, duckdb.Error) as error:
            kind = type(error) if isinstance(error, GridlakeError) else LakeError
            self.done.errors[table.full_name] = kind(f"cannot export {table.full_name}: {error}")

    def refuse_strangers(self, tables: list[Model]) -> None:
        """Such a file is never overwritten. In a table's folder, readers would count its rows."""
        for table in tables:
            with self._failing_alone(table):
                for file in self._of(table, self.holdings.strangers)[:1]:
                    raise GridlakeError(
                        f"{self.to.shown}/{file} is in the way, and gridlake did not write it "
                        "there; move or delete it"
                    )

    def _put(self, file: File) -> None:
        if file.table.full_name in self.done.errors or file.name in self.holdings.strangers:
            return
        with self._failing_alone(file.table):
            self.to.put(
                file.name, partial(file.write, {SIGNATURE: self.holdings.signed(file.name)})
            )
            self.written.append(file)

    def delete(self, files: Collection[str]) -> None:
        """Some files, as far as the lake has written them, and all record of them."""
        for file in sorted(files):
            if file in self.holdings.unreadable:
                self.holdings.strangers.add(file)
            elif file in self.holdings.own or file in self.holdings.shared:
                self.to.delete(file)
                self.done.deleted += 1
            self.record.pop(file, None)

    def _behind(self, layouts: Layouts, tables: list[Model]) -> tuple[list[File], set[str]]:
        """The files to write, once what they read is known to be sound; and the names of all."""
        snapshot, known = layouts.snapshot, layouts.snapshot.tables()
        by_run = [table for table in tables if has_a_file_per_run(table, self.layout)]
        if read := lineage.upstream(known, [table for table in tables if table not in by_run]):
            verify.require_undamaged(snapshot.lake, snapshot.current, snapshot.models, read)
        every: list[File] = []
        for table in tables:
            with self._failing_alone(table):
                every += layouts.files_of(table, self.layout)
        behind = [
            each
            for each in every
            if each.is_volatile or not self.holdings.holds(each.name, each.version)
        ]
        runs = {file.run.run_id: file.run for file in behind if file.run}
        verify.require_undamaged(
            snapshot.lake, list(runs.values()), {}, lineage.upstream(known, by_run)
        )
        return behind, {file.name for file in every}

    def write(
        self,
        connection: Connection | None,
        snapshot: Snapshot,
        tables: list[Model],
        jobs: Sequence[str],
        memory: int,
    ) -> None:
        """A table with a file for each run needs no `connection`."""
        at_once = min(machine.cores(), _MOST_AT_ONCE)
        with tempfile.TemporaryDirectory() as scratch:
            layouts = Layouts(connection, snapshot, jobs, memory // at_once, Path(scratch))
            behind, wanted = self._behind(layouts, tables)
            self.holdings.save_the_way()
            # One file is one thread's work, so several are written at once. DuckDB has its own.
            list(in_threads(self._put, [file for file in behind if not file.is_by_duckdb], at_once))
            for file in behind:
                if file.is_by_duckdb:
                    self._put(file)
        written = {file.name for file in self.written}
        for file in (each for each in behind if each.name in written):
            self.record[file.name] = [file.version, self.to.mark(file.name) or ""]
            self.done.written.append(f"{self.to.shown}/{file.name}")
        for table in tables if self.layout == "by_input" else ():
            version = ""
            if table.full_name not in self.done.errors:
                known = {*self.record, *self.holdings.own, *self.holdings.shared}
                self.delete(set(self._of(table, known)) - wanted)
                version = "" if jobs else layouts.versions.of_table(table.full_name)
            self.record[place_of(table, self.layout)] = [version, ""]


def _refuse_a_project_s_tables(to: Destination, tables: list[Model]) -> None:
    """A one-off export has other rows than a project's, and so may not replace its files."""
    record = health.read(to.lake).get(health.key_of("export", to.name))
    for table in tables:
        if record and table.full_name in record.tables:
            raise UsageError(
                f"{to.shown} has {table.full_name} from the export of {record.owner}, which its "
                "runs keep current; give another folder"
            )


def write(
    lake: Lake,
    to: str | Path,
    tables: list[Model],
    jobs: Sequence[str],
    allowed: int | None,
    layout: Layout = "single",
) -> ExportReport:
    """Write each of some tables, with the results of all jobs or of some."""

    def work() -> ExportReport:
        holdings, is_recorded = DestinationFiles(destination_of(lake, to), None), False
        _refuse_a_project_s_tables(holdings.to, tables)
        memory = machine.memory_for_data(allowed)
        with ExitStack() as stack:
            with suppress(LakeError, OSError):  # a read-only lake can be exported too
                stack.enter_context(lake.lock("export"))
                holdings.to.clear_drafts()
                is_recorded = layout == "by_input"
            try:
                exporting = _Exporting(holdings, layout)
            except ForeignExportError as error:
                raise LakeError(f"cannot export to {to}: {error}") from error
            connection, snapshot = catalog.connect(lake, jobs=jobs, memory=memory)
            lock_settings(connection)
            exporting.write(connection, snapshot, tables, jobs, memory)
            exporting.refuse_strangers(tables)
            if is_recorded:
                holdings.save_record()
        read = lineage.upstream(snapshot.tables(), tables)
        done = exporting.done
        for name, why in snapshot.outdated_models().items():
            if name in (each.full_name for each in read):
                done.errors.setdefault(name, ModelError(f"{name} was exported out of date: {why}"))
        return done

    return interruptible(work)


@dataclass
class Plan:
    """What it takes to bring a project's export up to date."""

    exporting: _Exporting
    tables: list[Model]  # all that it is to hold
    behind: list[Model]
    dropped: set[str]  # the files of the tables that it no longer has


def chosen(snapshot: Snapshot, project: Project) -> tuple[list[Model], list[str]]:
    """The tables that a project exports, and the names in its export that stand for no table.

    With no [export], the default holds. With a config, no earlier state of it has a say.
    """
    stored = {(run.pipeline, table) for run in snapshot.current for table in run.tables}
    asked = {(job.pipeline.name, name) for job in project.all_jobs for name in job.requested_tables}

    def is_stored(table: Model) -> bool:
        if project.config and table.query:  # a run may have it only because it once was asked for
            return (table.schema, table.name) in asked
        return (table.schema, table.name) in stored | asked

    if not (project.export and project.export.tables):
        schemas = [declared.pipeline_name for declared in project.config_jobs.values()]
        schemas = schemas or _pipelines_that_ran(snapshot)
        listed = lineage.in_listing_order(snapshot.tables().values())
        tables = [table for table in listed if table.schema in schemas]
        return [table for table in tables if table.stored or is_stored(table)], []
    tables, unknown = [], []
    for name in project.export.tables:
        try:
            tables += _meant(snapshot.tables(), [name], is_stored)
        except UsageError:
            unknown.append(name)
    return tables, unknown


def _obstacle(snapshot: Snapshot, project: Project, tables: Iterable[Model]) -> str | None:
    """Why the export of a config would not be that of a new lake, if it would not."""
    if not (project.config and project.owner and project.export):
        return None
    names = {table.full_name for table in tables}
    for name, entry in snapshot.models.items():  # one that has never been built is no table
        if {PROJECT_SCHEMA, name, entry.source.name}.intersection(project.export.tables):
            names.add(name)
    return health.obstacle_to(names, snapshot.health, project.owner)


def plan(snapshot: Snapshot, project: Project) -> Plan:
    """Find what is to be written and deleted. `snapshot` is the lake as the project sees it."""
    assert project.export
    wanted, versions = project.export, snapshot.versions(snapshot.models)
    holdings = DestinationFiles(destination_of(snapshot.lake, wanted.to), project.owner)
    exporting = _Exporting(holdings, wanted.layout)
    exported, unknown = chosen(snapshot, project)
    for name in unknown:
        exporting.done.errors[name] = LakeError(f"cannot export {name}: the lake has no such table")
    tables = {place_of(table, wanted.layout): table for table in exported}
    behind = [
        table
        for table in tables.values()
        if versions.is_volatile(table.full_name)
        or not exporting.is_current(table, versions.of_table(table.full_name))
    ]
    dropped = {
        file for file in (*holdings.own, *holdings.record) if not file.startswith(tuple(tables))
    }
    # A model that has failed is no table either, and has not been dropped.
    if exporting.done.errors or any(entry.model is None for entry in snapshot.models.values()):
        dropped = set()
    return Plan(exporting, list(tables.values()), behind, dropped)


def _carry_out(todo: Plan, snapshot: Snapshot, project: Project, only: str | None) -> None:
    exporting, connection = todo.exporting, None
    memory, done = machine.memory_for_data(project.memory), exporting.done
    if not all(has_a_file_per_run(each, exporting.layout) for each in todo.behind):
        connection, snapshot = catalog.connect_the_project(snapshot.lake, project.owner, memory)
        lock_settings(connection)
    done.obstacle = _obstacle(snapshot, project, todo.tables)
    if done.obstacle:
        return
    if todo.behind and only not in (None, snapshot.results):
        done.is_overtaken = True
        return
    if todo.behind:
        exporting.write(connection, snapshot, todo.behind, (), memory)
    exporting.delete(todo.dropped)
    if todo.behind or todo.dropped:
        exporting.holdings.save_record()
    exporting.refuse_strangers(todo.tables)
    for table in todo.tables:
        [version, _] = exporting.record.get(place_of(table, exporting.layout), ["", ""])
        done.versions[table.full_name] = version


def keep_current(lake: Lake, project: Project, only: str | None = None) -> ExportReport:
    """Write the files whose rows may have changed. A table that fails spoils no other.

    `only` is the `Snapshot.results` that the project's checks have passed, if it has checks.
    """
    assert project.export
    to = project.export.to
    done = ExportReport(to)
    try:
        with lake.lock("export"):  # or an older state could be written over a newer one
            snapshot = Snapshot.of(lake).seen_by(project.owner)
            todo = plan(snapshot, project)
            done = todo.exporting.done
            todo.exporting.to.clear_drafts()
            _carry_out(todo, snapshot, project, only)
    except (GridlakeError, OSError) as error:
        done.errors[to] = LakeError(f"cannot export to {to}: {error}")
    return done


def alterations(lake: Lake) -> dict[str, str | None]:
    """By the name of each export: which of its files is missing or changed, if one is."""
    found: dict[str, str | None] = {}
    for each in health.read(lake).values():
        is_being_written = each.began and lake.is_at_work(each.began)
        if each.kind == "export" and each.tables and not is_being_written:
            to = each.name if buckets.is_url(each.name) else lake.input_path(each.name)
            try:
                change = DestinationFiles(destination_of(lake, to), each.owner).alteration()
                found[each.name] = change and f"{change}; the next run writes it"
            except (GridlakeError, OSError) as error:
                found[each.name] = f"its files cannot be looked at: {error}"
    return found
