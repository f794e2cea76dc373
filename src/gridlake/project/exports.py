"""Exporting current results as Parquet, for readers that know nothing of the lake.

`keep_current` updates a project's export after each run, and `write` serves the one-off command
`gridlake export`. `layouts.py` says which files a table has, `destinations.py` where they go, and
`ownership.py` which files there may be replaced.

The lake records each file's checksum or ETag, and the version of the rows that it holds. So one
that is missing, damaged or outdated is simply written again.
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
from gridlake.project.destinations import Destination, destination_of
from gridlake.project.layouts import ExportFile, FilePlanner, has_a_file_per_run, table_path
from gridlake.project.ownership import SIGNATURE_KEY, DestinationFiles, ForeignExportError
from gridlake.spec import lineage
from gridlake.spec.model import PROJECT_SCHEMA, Model

_MOST_FILES_AT_ONCE = 4


@dataclass
class ExportReport(StageResult):
    """What an export has written and deleted, and which tables have failed."""

    to: str
    written: list[str] = field(default_factory=list)
    deleted: int = 0
    versions: dict[str, str] = field(default_factory=dict)  # of the tables that it now holds
    is_overtaken: bool = False  # the lake has changed since it was checked, so nothing was written

    def changes(self) -> list[str]:
        """Return a line on the files written and one on those deleted, if there are any."""
        lines = []
        if self.written:
            lines.append(f"exported {counted(len(self.written), 'file')} to {self.to}")
        if self.deleted:
            lines.append(f"deleted {counted(self.deleted, 'file')} from {self.to}")
        return lines


def _resolve_names(
    known: dict[str, Model], names: Sequence[str], is_stored: Callable[[Model], bool]
) -> list[Model]:
    """Return the tables that some names stand for.

    A pipeline's name stands for an optional table only if `is_stored` says so.
    """

    def is_meant(table: Model) -> bool:
        if not table.optional or table.schema == PROJECT_SCHEMA:
            return True
        return table.name in names or table.full_name in names or is_stored(table)

    return list(filter(is_meant, lineage.tables_named(known, names)))


def named_tables(snapshot: Snapshot, names: Sequence[str]) -> list[Model]:
    """Return the tables that some names stand for in a one-off export.

    A pipeline's name stands for an optional table only once a run has stored it.
    """
    lake = snapshot.lake

    def is_stored(table: Model) -> bool:
        runs = lake.run_ids(table.schema)
        return any(os.path.exists(f"{lake.root}/{table.schema}/{run}/{table.name}") for run in runs)

    return _resolve_names(snapshot.tables(), names, is_stored)


def _pipelines_that_ran(snapshot: Snapshot) -> list[str]:
    # By its folder, which outlives its runs, so that its last rows leave the export too.
    return [name for name in snapshot.pipelines if (snapshot.lake.root / name).is_dir()]


def all_tables(snapshot: Snapshot, jobs: Sequence[str]) -> list[Model]:
    """Return the tables of each pipeline that has run, under some `jobs` or any, and the models."""
    schemas = _pipelines_that_ran(snapshot)
    if jobs:
        used = {state.pipeline for state in snapshot.inputs if state.job in jobs}
        schemas = [name for name in schemas if name in used]
    tables = [table for table in named_tables(snapshot, schemas) if table.schema in schemas]
    models = (table for table in snapshot.tables().values() if table.schema == PROJECT_SCHEMA)
    return [*tables, *lineage.in_listing_order(models)]


class Exporter:
    """Writes and deletes the files of one export. Its lake's lock must be held for that."""

    def __init__(self, files: DestinationFiles, layout: Layout) -> None:
        """Look at the destination. Raises ForeignExportError if it is another lake's."""
        files.classify()
        self.files = files
        self.layout = layout
        self.destination = files.destination
        self.record = files.record
        self.report = ExportReport(self.destination.display_name)
        self._written: set[str] = set()

    def _files_of(self, table: Model, files: Collection[str]) -> list[str]:
        """Return those of some files that are a table's, or lie in its folder."""
        path = table_path(table, self.layout)
        return sorted(file for file in files if file.startswith(path) and not file.endswith("/"))

    def is_current(self, table: Model, version: str) -> bool:
        """Return whether a table was exported at a version, and its files are as they were left."""
        recorded = self._files_of(table, self.record)
        return (
            self.files.has_version(table_path(table, self.layout), version)
            and all(self.files.has_version(file, self.record[file][0]) for file in recorded)
            and self._files_of(table, self.files.owned | self.files.shared) == recorded
        )

    @contextmanager
    def _failing_alone(self, table: Model) -> Iterator[None]:
        """Report an error in the block as a table's, so that the other tables go on."""
        try:
            yield
        except ServiceError:
            raise  # the other files would wait for the same store
        except (GridlakeError, pl.exceptions.PolarsError, pa.ArrowException, duckdb.Error) as error:
            kind = type(error) if isinstance(error, GridlakeError) else LakeError
            self.report.errors[table.full_name] = kind(f"cannot export {table.full_name}: {error}")

    def fail_blocked_tables(self, tables: list[Model]) -> None:
        """Report an error for each table that has a foreign file in its place or its folder.

        Such a file is never overwritten. In a table's folder, readers would count its rows.
        """
        for table in tables:
            foreign = self._files_of(table, self.files.foreign)
            if foreign:
                with self._failing_alone(table):
                    raise GridlakeError(
                        f"{self.destination.display_name}/{foreign[0]} is in the way, and gridlake "
                        "did not write it there; move or delete it"
                    )

    def _put(self, file: ExportFile) -> None:
        """Sign and write a file, unless its table has failed or a foreign file is in its place."""
        if file.table.full_name in self.report.errors or file.name in self.files.foreign:
            return
        with self._failing_alone(file.table):
            metadata = {SIGNATURE_KEY: self.files.signature_for(file.name)}
            self.destination.put(file.name, partial(file.write, metadata))
            self._written.add(file.name)

    def delete(self, files: Collection[str]) -> None:
        """Delete those of some files that the lake has written, and drop all from the record."""
        for file in sorted(files):
            if file in self.files.unreadable:
                self.files.foreign.add(file)
            elif file in self.files.owned or file in self.files.shared:
                self.destination.delete(file)
                self.report.deleted += 1
            self.record.pop(file, None)

    def _plan_files(
        self, planner: FilePlanner, tables: list[Model]
    ) -> tuple[list[ExportFile], set[str]]:
        """Return the outdated files of some tables, and the names of all their files.

        It raises an error if what the outdated files are made from is damaged.
        """
        snapshot = planner.snapshot
        known = snapshot.tables()
        by_run = [table for table in tables if has_a_file_per_run(table, self.layout)]
        read_whole = lineage.upstream(known, [table for table in tables if table not in by_run])
        if read_whole:
            verify.require_undamaged(snapshot.lake, snapshot.current, snapshot.models, read_whole)
        all_files: list[ExportFile] = []
        for table in tables:
            with self._failing_alone(table):
                all_files += planner.files_of(table, self.layout)
        outdated = [
            file
            for file in all_files
            if file.is_volatile or not self.files.has_version(file.name, file.version)
        ]
        runs = {file.run.run_id: file.run for file in outdated if file.run}
        verify.require_undamaged(
            snapshot.lake, list(runs.values()), {}, lineage.upstream(known, by_run)
        )
        return outdated, {file.name for file in all_files}

    def write(
        self,
        connection: Connection | None,
        snapshot: Snapshot,
        tables: list[Model],
        jobs: Sequence[str],
        memory: int,
    ) -> None:
        """Write the outdated files of some tables, and delete those of inputs that have gone.

        A table with a file for each run needs no `connection`. The record is not yet saved.
        """
        threads = min(machine.cores(), _MOST_FILES_AT_ONCE)
        with tempfile.TemporaryDirectory() as scratch:
            planner = FilePlanner(connection, snapshot, jobs, memory // threads, Path(scratch))
            outdated, wanted = self._plan_files(planner, tables)
            self.files.save_lake_path()
            # One file is one thread's work, so several are written at once. DuckDB has its own.
            single_threaded = [file for file in outdated if not file.uses_duckdb]
            list(in_threads(self._put, single_threaded, threads))
            for file in outdated:
                if file.uses_duckdb:
                    self._put(file)
        for file in outdated:
            if file.name in self._written:
                self.record[file.name] = [file.version, self.destination.checksum(file.name) or ""]
                self.report.written.append(f"{self.destination.display_name}/{file.name}")
        if self.layout == "by_input":
            for table in tables:
                self._finish_folder(table, wanted, planner)

    def _finish_folder(self, table: Model, wanted: set[str], planner: FilePlanner) -> None:
        """Delete the files in a table's folder that are not `wanted`, and record its version.

        The version is empty if the table has failed, or has the rows of only some jobs.
        """
        version = ""
        if table.full_name not in self.report.errors:
            known = {*self.record, *self.files.owned, *self.files.shared}
            self.delete(set(self._files_of(table, known)) - wanted)
            if not planner.jobs:
                version = planner.versions.of_table(table.full_name)
        self.record[table_path(table, self.layout)] = [version, ""]


def _refuse_project_tables(destination: Destination, tables: list[Model]) -> None:
    """Refuse a one-off export of a table that a project exports there, since the rows differ."""
    record = health.read(destination.lake).get(health.key_of("export", destination.name))
    for table in tables:
        if record and table.full_name in record.tables:
            raise UsageError(
                f"{destination.display_name} has {table.full_name} from the export of "
                f"{record.owner}, which its runs keep current; give another folder"
            )


def _report_outdated_models(report: ExportReport, snapshot: Snapshot, tables: list[Model]) -> None:
    """Add an error for each outdated model that is among some tables, or that they read."""
    read = {table.full_name for table in lineage.upstream(snapshot.tables(), tables)}
    for name, why in snapshot.outdated_models().items():
        if name in read:
            report.errors.setdefault(name, ModelError(f"{name} was exported out of date: {why}"))


def write(
    lake: Lake,
    to: str | Path,
    tables: list[Model],
    jobs: Sequence[str],
    allowed_memory: int | None,
    layout: Layout = "single",
) -> ExportReport:
    """Export some tables once, with the results of some `jobs` or of all."""

    def work() -> ExportReport:
        destination = destination_of(lake, to)
        _refuse_project_tables(destination, tables)
        files = DestinationFiles(destination, owner=None)
        memory = machine.memory_for_data(allowed_memory)
        is_writable = False
        with ExitStack() as stack:
            with suppress(LakeError, OSError):  # a read-only lake can be exported too
                stack.enter_context(lake.lock("export"))
                destination.clear_drafts()
                is_writable = True
            try:
                exporter = Exporter(files, layout)
            except ForeignExportError as error:
                raise LakeError(f"cannot export to {to}: {error}") from error
            connection, snapshot = catalog.connect(lake, jobs=jobs, memory=memory)
            lock_settings(connection)
            exporter.write(connection, snapshot, tables, jobs, memory)
            exporter.fail_blocked_tables(tables)
            if is_writable and layout == "by_input":
                files.save_record()
        _report_outdated_models(exporter.report, snapshot, tables)
        return exporter.report

    return interruptible(work)


@dataclass
class ExportPlan:
    """What it takes to bring a project's export up to date."""

    exporter: Exporter
    tables: list[Model]  # all that it is to hold
    outdated_tables: list[Model]
    dropped_files: set[str]  # those of the tables that it no longer has


def exported_tables(snapshot: Snapshot, project: Project) -> tuple[list[Model], list[str]]:
    """Return the tables that a project exports, and the names in its export that match no table.

    If it names none, they are the stored tables of its pipelines. For a config, only what its jobs
    store now counts, and not what they stored under earlier options.
    """
    stored = {(run.pipeline, table) for run in snapshot.current for table in run.tables}
    asked = {(job.pipeline.name, name) for job in project.all_jobs for name in job.requested_tables}

    def is_stored(table: Model) -> bool:
        if project.config and table.query:  # a run may have it only because it once was asked for
            return (table.schema, table.name) in asked
        return (table.schema, table.name) in stored | asked

    if not (project.export and project.export.tables):
        if project.config_jobs:
            schemas = [config_job.pipeline_name for config_job in project.config_jobs.values()]
        else:
            schemas = _pipelines_that_ran(snapshot)
        listed = lineage.in_listing_order(snapshot.tables().values())
        tables = [table for table in listed if table.schema in schemas]
        return [table for table in tables if table.stored or is_stored(table)], []
    tables, unknown = [], []
    for name in project.export.tables:
        try:
            tables += _resolve_names(snapshot.tables(), [name], is_stored)
        except UsageError:
            unknown.append(name)
    return tables, unknown


def _obstacle(snapshot: Snapshot, project: Project, tables: Iterable[Model]) -> str | None:
    """Say why a config's export must wait: a new lake would give other rows. Else return None."""
    if not (project.config and project.owner and project.export):
        return None
    names = {table.full_name for table in tables}
    for name, entry in snapshot.models.items():  # one that has never been built is no table
        if {PROJECT_SCHEMA, name, entry.source.name}.intersection(project.export.tables):
            names.add(name)
    return health.obstacle_to(names, snapshot.health, project.owner)


def plan_export(snapshot: Snapshot, project: Project) -> ExportPlan:
    """Find what is to be written and deleted. `snapshot` is the lake as the project sees it."""
    assert project.export
    layout = project.export.layout
    versions = snapshot.versions(snapshot.models)
    files = DestinationFiles(destination_of(snapshot.lake, project.export.to), project.owner)
    exporter = Exporter(files, layout)
    errors = exporter.report.errors
    exported, unknown = exported_tables(snapshot, project)
    for name in unknown:
        errors[name] = LakeError(f"cannot export {name}: the lake has no such table")
    by_path = {table_path(table, layout): table for table in exported}
    outdated = [
        table
        for table in by_path.values()
        if versions.is_volatile(table.full_name)
        or not exporter.is_current(table, versions.of_table(table.full_name))
    ]
    dropped: set[str] = set()
    # A model that has failed is no table either, and has not been dropped.
    has_unbuilt_model = any(entry.model is None for entry in snapshot.models.values())
    if not errors and not has_unbuilt_model:
        paths = tuple(by_path)
        dropped = {file for file in (*files.owned, *files.record) if not file.startswith(paths)}
    return ExportPlan(exporter, list(by_path.values()), outdated, dropped)


def _carry_out(
    plan: ExportPlan, snapshot: Snapshot, project: Project, checked_results: str | None
) -> None:
    """Write and delete what a plan says, unless the export must wait or has been overtaken."""
    exporter = plan.exporter
    report = exporter.report
    memory = machine.memory_for_data(project.memory)
    connection = None
    if not all(has_a_file_per_run(table, exporter.layout) for table in plan.outdated_tables):
        connection, snapshot = catalog.connect_as_owner(snapshot.lake, project.owner, memory)
        lock_settings(connection)
    report.obstacle = _obstacle(snapshot, project, plan.tables)
    if report.obstacle:
        return
    if plan.outdated_tables:
        if checked_results is not None and checked_results != snapshot.results:
            report.is_overtaken = True
            return
        exporter.write(connection, snapshot, plan.outdated_tables, (), memory)
    exporter.delete(plan.dropped_files)
    if plan.outdated_tables or plan.dropped_files:
        exporter.files.save_record()
    exporter.fail_blocked_tables(plan.tables)
    for table in plan.tables:
        version, _ = exporter.record.get(table_path(table, exporter.layout), ["", ""])
        report.versions[table.full_name] = version


def keep_current(lake: Lake, project: Project, checked_results: str | None = None) -> ExportReport:
    """Write the files of a project's export whose rows may have changed.

    A table that fails spoils no other. If the project has checks, `checked_results` is the
    `Snapshot.results` that passed them, and no other state of the lake is written.
    """
    assert project.export
    to = project.export.to
    report = ExportReport(to)
    try:
        with lake.lock("export"):  # or an older state could be written over a newer one
            snapshot = Snapshot.of(lake).seen_by(project.owner)
            plan = plan_export(snapshot, project)
            report = plan.exporter.report
            plan.exporter.destination.clear_drafts()
            _carry_out(plan, snapshot, project, checked_results)
    except (GridlakeError, OSError) as error:
        report.errors[to] = LakeError(f"cannot export to {to}: {error}")
    return report


def alterations(lake: Lake) -> dict[str, str | None]:
    """Say for each export, by its name, which file is missing or changed. None means none is."""
    by_export: dict[str, str | None] = {}
    for record in health.read(lake).values():
        is_being_written = record.began and lake.is_workspace_in_use(record.began)
        if record.kind == "export" and record.tables and not is_being_written:
            by_export[record.name] = _alteration(lake, record.name, record.owner)
    return by_export


def _alteration(lake: Lake, name: str, owner: str | None) -> str | None:
    to = name if buckets.is_url(name) else lake.input_path(name)
    try:
        alteration = DestinationFiles(destination_of(lake, to), owner).first_alteration()
    except (GridlakeError, OSError) as error:
        return f"its files cannot be looked at: {error}"
    return f"{alteration}; the next run writes it" if alteration else None
