"""Current results as Parquet, for readers that know nothing of the lake.

The lake records each file's checksum or ETag, and the version of the rows that it holds. So one
that is missing, damaged or behind is simply written again.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa

from gridlake import machine
from gridlake.db.connection import lock_settings
from gridlake.errors import GridlakeError, LakeError, ModelError, ServiceError, UsageError
from gridlake.graph import builtin, files, lineage
from gridlake.graph.model import PROJECT_SCHEMA, Model
from gridlake.lake import catalog, model_index, verify
from gridlake.lake.disk import replacing
from gridlake.lake.history import History
from gridlake.lake.manifest import digest
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project.definition import Export, Layout, StageResult
from gridlake.project.destinations import Destination, destination_of
from gridlake.project.layouts import File, Layouts, has_a_file_per_run, place_of
from gridlake.terminal import counted
from gridlake.threads import in_threads, interruptible

_MOST_AT_ONCE = 4  # files
_UNKNOWN = ["", ""]


@dataclass
class Exported(StageResult):
    to: str
    written: list[str] = field(default_factory=list)
    deleted: int = 0
    versions: dict[str, str] = field(default_factory=dict)  # of the tables that it now holds
    is_overtaken: bool = False  # the lake has changed since it was checked, so nothing was written

    def changes(self) -> list[str]:
        exported = [f"exported {counted(len(self.written), 'file')} to {self.to}"]
        deleted = [f"deleted {counted(self.deleted, 'file')} from {self.to}"]
        return (exported if self.written else []) + (deleted if self.deleted else [])


def named(lake: Lake, names: Sequence[str]) -> list[Model]:
    """A pipeline's name stands for an optional table only once a run in the lake has stored it."""
    tables = lineage.named(model_index.with_builtin(lake), names)

    def is_meant(table: Model) -> bool:
        if not table.optional or table.schema == PROJECT_SCHEMA:
            return True
        if table.name in names or table.full_name in names:
            return True
        runs = lake.run_ids(table.schema)
        return any(os.path.exists(f"{lake.root}/{table.schema}/{run}/{table.name}") for run in runs)

    return list(filter(is_meant, tables))


def _pipelines_that_ran(lake: Lake) -> list[str]:
    # By its folder, which outlives its runs, so that its last rows leave the export too.
    return [name for name in files.pipelines() if (lake.root / name).is_dir()]


def everything(lake: Lake, jobs: Sequence[str]) -> list[Model]:
    """All tables of each pipeline that has run, under any job or some, and the project's models."""
    tables = named(lake, _pipelines_that_ran(lake))
    if jobs:
        used = {each.pipeline for each in History(lake).states() if each.job in jobs}
        tables = [table for table in tables if table.schema in used]
    own = (
        each for each in model_index.with_builtin(lake).values() if each.schema == PROJECT_SCHEMA
    )
    return [*tables, *lineage.in_listing_order(own)]


class _Exporting:
    """One export to one destination. Its lake's lock must be held."""

    def __init__(
        self, lake: Lake, to: Destination, layout: Layout, is_recorded: bool = True
    ) -> None:
        self.lake, self.to, self.layout = lake, to, layout
        self.done = Exported(to.shown)
        self.mark = cache(to.mark)  # as it was before this export
        self.record_path = (
            lake.root / ".exports" / f"{digest(to.name)}.json" if is_recorded else None
        )
        # By file: its version and its mark. A table's folder has a version too, once it is whole.
        self.record: dict[str, list[str]] = {}
        if self.record_path:
            with suppress(OSError, ValueError, TypeError):
                self.record = dict(json.loads(self.record_path.read_bytes()))

    def _save_record(self) -> None:
        if self.record_path:
            self.record_path.parent.mkdir(exist_ok=True)
            with replacing(self.record_path) as draft:
                draft.write_text(json.dumps(self.record))

    def recorded(self, table: Model) -> list[str]:
        place = place_of(table, self.layout)
        return [file for file in self.record if file.startswith(place) and not file.endswith("/")]

    def holds(self, file: str, version: str) -> bool:
        own_version, mark = self.record.get(file, _UNKNOWN)
        return own_version == version and (file.endswith("/") or self.mark(file) == mark)

    @contextmanager
    def _failing_alone(self, table: Model) -> Iterator[None]:
        try:
            yield
        except ServiceError:
            raise  # the other files would wait for the same store
        except (GridlakeError, pl.exceptions.PolarsError, pa.ArrowException, duckdb.Error) as error:
            kind = type(error) if isinstance(error, GridlakeError) else LakeError
            self.done.errors[table.full_name] = kind(f"cannot export {table.full_name}: {error}")

    def _put(self, file: File) -> None:
        if file.table.full_name not in self.done.errors:
            with self._failing_alone(file.table):
                self.record[file.name] = [file.version, self.to.put(file.name, file.write) or ""]

    def _behind(self, layouts: Layouts, tables: list[Model]) -> tuple[list[File], set[str]]:
        """The files to write, once what they read is known to be sound; and the names of all."""
        snapshot, known = layouts.snapshot, model_index.all_tables(layouts.snapshot.models)
        by_run = [table for table in tables if has_a_file_per_run(table, self.layout)]
        if read := lineage.upstream(known, [table for table in tables if table not in by_run]):
            verify.require_sound(self.lake, snapshot.current, snapshot.models, read)
        every: list[File] = []
        for table in tables:
            with self._failing_alone(table):
                every += layouts.files_of(table, self.layout)
        behind = [
            each for each in every if each.is_volatile or not self.holds(each.name, each.version)
        ]
        runs = {file.run.run_id: file.run for file in behind if file.run}
        verify.require_sound(self.lake, list(runs.values()), {}, lineage.upstream(known, by_run))
        return behind, {file.name for file in every}

    def _replace(self, layouts: Layouts, tables: list[Model], at_once: int) -> None:
        behind, wanted = self._behind(layouts, tables)
        if self.layout == "by_input":
            # First, so that a file is known to be gridlake's even if the export is killed.
            self.record |= {place_of(table, self.layout): _UNKNOWN for table in tables}
            self.record |= {file.name: _UNKNOWN for file in behind}
            self._save_record()
        # One file is one thread's work, so several are written at once. DuckDB has its own threads.
        list(in_threads(self._put, [file for file in behind if not file.is_by_duckdb], at_once))
        for file in behind:
            if file.is_by_duckdb:
                self._put(file)
        errors = self.done.errors
        self.done.written = [
            f"{self.to.shown}/{file.name}" for file in behind if file.table.full_name not in errors
        ]
        for table in tables:
            if self.layout == "by_input" and table.full_name not in errors:
                for name in set(self.recorded(table)) - wanted:
                    self.to.delete(name)
                    del self.record[name]
                    self.done.deleted += 1
                version = layouts.versions.of_table(table.full_name)
                self.record[place_of(table, self.layout)] = ["" if layouts.jobs else version, ""]

    def write(
        self,
        tables: list[Model],
        jobs: Sequence[str],
        allowed: int | None,
        only: str | None = None,
        snapshot: Snapshot | None = None,
    ) -> Snapshot:
        """Write some tables of the present, unless its `Snapshot.results` are other than `only`.

        A `snapshot` that is at hand will do if no file needs DuckDB.
        """
        at_once, memory = min(machine.cores(), _MOST_AT_ONCE), machine.memory_for_data(allowed)
        connection = None
        if snapshot is None or not all(has_a_file_per_run(each, self.layout) for each in tables):
            limit = machine.sql_memory_limit(memory)
            connection, snapshot = catalog.connect(self.lake, jobs=jobs, memory_limit=limit)
            lock_settings(connection)
        if only not in (None, snapshot.results):
            self.done.is_overtaken = True
            return snapshot
        with tempfile.TemporaryDirectory() as scratch:
            layouts = Layouts(connection, snapshot, jobs, memory // at_once, Path(scratch))
            try:
                self._replace(layouts, tables, at_once)
            finally:
                self._save_record()
        return snapshot

    def note_strangers(self, tables: list[Model]) -> None:
        """Readers take all the files in a table's folder for its rows."""
        for table in tables if self.layout == "by_input" else ():
            folder = place_of(table, self.layout)
            found = {each for each in self.to.files_in(folder) if each.endswith(".parquet")}
            if strangers := found - self.record.keys():
                self.done.notes.append(
                    f"{self.to.shown}/{folder} holds {counted(len(strangers), 'file')} that this "
                    f"lake did not write, such as {min(strangers)}; readers will count them too"
                )


def write(
    lake: Lake,
    to: str | Path,
    tables: list[Model],
    jobs: Sequence[str],
    memory: int | None,
    layout: Layout = "single",
) -> Exported:
    """Write each of some tables, with the results of all jobs or of some."""

    def work() -> Exported:
        destination, is_recorded = destination_of(lake, to), False
        with ExitStack() as stack:
            with suppress(LakeError, OSError):  # a read-only lake can be exported too
                stack.enter_context(lake.lock("export"))
                destination.clear_drafts()
                is_recorded = layout == "by_input"
            exporting = _Exporting(lake, destination, layout, is_recorded)
            snapshot, done = exporting.write(tables, jobs, memory), exporting.done
            exporting.note_strangers(tables)
        read = lineage.upstream(model_index.all_tables(snapshot.models), tables)
        for name, why in snapshot.outdated_models().items():
            if name in (each.full_name for each in read):
                done.errors.setdefault(name, ModelError(f"{name} was exported out of date: {why}"))
        return done

    return interruptible(work)


def _chosen(snapshot: Snapshot, wanted: Export, exporting: _Exporting) -> Iterator[Model]:
    lake = snapshot.lake
    if not wanted.tables:
        stored = {(run.pipeline, table) for run in snapshot.current for table in run.tables}
        for table in lineage.named(builtin.all_tables(), _pipelines_that_ran(lake)):
            place = place_of(table, wanted.layout)
            is_stored = table.stored or (table.schema, table.name) in stored
            if is_stored or exporting.mark(place) or exporting.to.files_in(place):
                yield table
    for name in wanted.tables:
        try:
            yield from named(lake, [name])
        except UsageError:
            error = LakeError(f"cannot export {name}: the lake has no such table")
            exporting.done.errors[name] = error


def _keep_current(
    exporting: _Exporting, wanted: Export, memory: int | None, only: str | None
) -> None:
    snapshot, done, record = Snapshot.of(exporting.lake), exporting.done, exporting.record
    versions = snapshot.versions(snapshot.models)
    tables = {place_of(each, wanted.layout): each for each in _chosen(snapshot, wanted, exporting)}

    def is_current(place: str, table: Model) -> bool:
        name = table.full_name
        if versions.is_volatile(name) or not exporting.holds(place, versions.of_table(name)):
            return False
        return all(exporting.holds(file, record[file][0]) for file in exporting.recorded(table))

    if behind := [table for place, table in tables.items() if not is_current(place, table)]:
        exporting.write(behind, (), memory, only, snapshot)
    done.versions = {each.full_name: record.get(place, [""])[0] for place, each in tables.items()}
    exporting.note_strangers(list(tables.values()))
    folders = tuple(place for place in record if place.endswith("/"))
    for place in sorted(
        {*folders, *(file for file in record if not file.startswith(folders))} - tables.keys()
    ):
        if exporting.mark(place) or exporting.to.files_in(place):
            done.notes.append(
                f"{done.to}/{place} is no longer updated, because its table is gone or not "
                "chosen, or has another layout; delete it"
            )


def keep_current(
    lake: Lake, wanted: Export, memory: int | None = None, only: str | None = None
) -> Exported:
    """Write the files whose rows may have changed. A table that fails spoils no other.

    `only` is the `Snapshot.results` that the project's checks have passed, if it has checks.
    """
    destination = destination_of(lake, wanted.to)
    done = Exported(destination.shown)
    try:
        with lake.lock("export"):  # or an older state could be written over a newer one
            exporting = _Exporting(lake, destination, wanted.layout)
            done = exporting.done
            destination.clear_drafts()
            _keep_current(exporting, wanted, memory, only)
    except (GridlakeError, OSError) as error:
        done.errors[wanted.to] = LakeError(f"cannot export to {wanted.to}: {error}")
    return done
