"""Publishing a project's models into the lake, and keeping the stored ones up to date."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gridlake.base import globs, machine
from gridlake.base.connection import Connection, lock_settings, new_connection
from gridlake.base.errors import ModelError, UsageError
from gridlake.base.threads import interruptible
from gridlake.lake import catalog, model_index
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project.building import ModelBuilder
from gridlake.project.definition import Folders, StageResult
from gridlake.spec import loader
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, SqlFile

log = logging.getLogger("gridlake")

_FILES = "**/*.[sS][qQ][lL]"


@dataclass
class ModelChanges(StageResult):
    done: dict[str, str]  # published, rebuilt or removed, by name

    def changes(self) -> list[str]:
        return [f"{name}: {what}" for name, what in self.done.items()]


def names_in(folder: Path | None) -> list[str]:
    """Those of the models in a folder, without their schema."""
    return [path.stem for path in globs.matching(folder.absolute(), _FILES)] if folder else []


def _read_folder(lake: Lake, folder: Path) -> tuple[list[SqlFile], dict[str, ModelError]]:
    """The folder's files, and the errors of those that cannot be read, by the model's name."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder of models")
    sources: dict[str, SqlFile] = {}
    errors = {}
    for path in globs.matching(folder.absolute(), _FILES):
        source = SqlFile(PROJECT_SCHEMA, path.stem, lake.input_name(path), "")
        try:
            source = loader.read(PROJECT_SCHEMA, path, source.path)
        except ModelError as error:
            errors[source.full_name] = error
        first = sources.setdefault(source.name.lower(), source)
        if first is not source:
            errors[first.full_name] = ModelError(f"{source.path}: {first.path} has the same name")
    return list(sources.values()), errors


def _is_up_to_date(snapshot: Snapshot, sources: list[SqlFile], project: Path) -> bool:
    entries, versions = snapshot.models.values(), snapshot.versions(snapshot.models)
    return (
        {entry.source for entry in entries} == set(sources)
        and all(entry.project == snapshot.lake.input_name(project) for entry in entries)
        and all(entry.model and not entry.model.reads_files for entry in entries)
        and not any(
            entry.part and versions.is_volatile(entry.source.full_name) for entry in entries
        )
        and not snapshot.outdated_models()
        # An edit to a user's pipeline may have changed the columns of a view that reads it.
        and not any(
            name.partition(".")[0] in snapshot.own_pipelines
            for entry in entries
            for name in (entry.model.reads if entry.model else ())
        )
    )


def _changes(before: model_index.Index, after: model_index.Index) -> ModelChanges:
    done = dict.fromkeys(before.keys() - after.keys(), "removed")
    for name, entry in after.items():
        if entry.error:
            continue
        if name not in before or before[name].model != entry.model:
            done[name] = "published"
        elif before[name].part != entry.part:
            done[name] = "rebuilt"
    errors = {name: ModelError(entry.error) for name, entry in after.items() if entry.error}
    return ModelChanges(done, errors=dict(errors))


@contextmanager
def _builder(
    snapshot: Snapshot, folders: Folders, memory: int | None, scratch: Path | None
) -> Iterator[ModelBuilder]:
    settings = {"memory_limit": machine.sql_memory_limit(machine.memory_for_data(memory))}
    if scratch:
        settings["temp_directory"] = str(scratch / "spill")
    # DuckDB looks there for a path that is computed.
    with new_connection(file_search_path=str(folders.project), **settings) as connection:
        catalog.show_in_memory(connection, replace(snapshot, models={}))
        lock_settings(connection)
        yield ModelBuilder(connection, snapshot, folders.project, scratch)


def _build(
    snapshot: Snapshot, folders: Folders | None, memory: int | None, scratch: Path | None
) -> model_index.Index:
    lake = snapshot.lake
    sources = [entry.source for entry in snapshot.models.values()]
    unreadable: dict[str, ModelError] = {}
    if folders is None:
        recorded = (entry.project for entry in snapshot.models.values() if entry.project)
        folders = Folders(None, lake.input_path(next(recorded, ".")))
    elif folders.models:
        sources, unreadable = _read_folder(lake, folders.models)
    if not unreadable and _is_up_to_date(snapshot, sources, folders.project):
        return snapshot.models
    with _builder(snapshot, folders, memory, scratch) as builder:
        builder.errors |= unreadable
        return builder.build(sources)


@contextmanager
def as_view(
    snapshot: Snapshot, folders: Folders, name: str, memory: int | None
) -> Iterator[tuple[Connection, dict[str, Model]]]:
    """A connection in which one model is a view over a snapshot; and all the tables that it has.

    Nothing is published. Raises ModelError if the model cannot be built.
    """
    assert folders.models
    sources, unreadable = _read_folder(snapshot.lake, folders.models)
    with _builder(replace(snapshot, models={}), folders, memory, None) as builder:
        builder.errors |= unreadable
        index = builder.build(sources, only=name)
        if name not in index or index[name].error:
            raise ModelError(index[name].error if name in index else f"{name} has no file")
        yield builder.connection, snapshot.tables(index)


def publish(lake: Lake, folders: Folders | None, memory: int | None = None) -> ModelChanges:
    """Make a project's files the lake's models. With no `folders`, it keeps those that it has."""

    def work() -> ModelChanges:
        with lake.workspace() as scratch, lake.writing(), lake.lock("models"):
            snapshot = Snapshot.of(lake).for_the_project
            before, after = snapshot.models, _build(snapshot, folders, memory, scratch)
            if after != before:
                model_index.write_index(lake, after, scratch)
                catalog.refresh(lake)
                # The files of the last index stay for now, for the queries that are under way.
                model_index.remove_parts(lake, keep=[*before.values(), *after.values()])
        return _changes(before, after)

    return interruptible(work)


def preview(
    snapshot: Snapshot, folders: Folders | None, changing: Collection[str]
) -> tuple[ModelChanges, model_index.Index, set[str]]:
    """What `publish` would do after new runs of the `changing` pipelines. Nothing is written.

    Also gives the models as they would be, and the tables whose rows may change by those runs.
    """
    after = _build(snapshot, folders, None, None)
    changes = _changes(snapshot.models, after)
    # Any new run changes the lake's own tables too.
    schemas = {*changing, LAKE_SCHEMA} if changing else set()
    touched = {name for name, table in snapshot.tables({}).items() if table.schema in schemas}
    for name, entry in after.items():
        if entry.model and not entry.error and touched.intersection(entry.model.reads):
            touched.add(name)
            if entry.part:
                changes.done.setdefault(name, "rebuilt")
    return changes, after, touched


def follow_runs(lake: Lake, memory: int | None = None) -> None:
    """Rebuild the stored models that new runs have outdated, for a command with no project."""
    if any(entry.part for entry in model_index.read_index(lake).values()):
        for error in publish(lake, None, memory).errors.values():
            log.warning("%s", error)
