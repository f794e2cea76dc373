"""Publishing a project's models into the lake, and keeping the stored ones up to date."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from gridlake import globs
from gridlake.db.connection import lock_settings, new_connection
from gridlake.errors import ModelError, UsageError
from gridlake.graph import builtin, loader
from gridlake.graph.model import LAKE_SCHEMA, PROJECT_SCHEMA, SqlFile
from gridlake.lake import catalog, model_index
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project.building import ModelBuilder
from gridlake.threads import interruptible

log = logging.getLogger("gridlake")

MODEL_FILES = "**/*.[sS][qQ][lL]"


@dataclass(frozen=True)
class ModelChanges:
    done: dict[str, str] = field(default_factory=dict)  # published, rebuilt or removed, by name
    errors: dict[str, ModelError] = field(default_factory=dict)  # by name


def _read_folder(lake: Lake, folder: Path) -> tuple[list[SqlFile], dict[str, ModelError]]:
    """The folder's files, and the errors of those that cannot be read, by the model's name."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder of models")
    sources: dict[str, SqlFile] = {}
    errors = {}
    for path in globs.matching(folder.absolute(), MODEL_FILES):
        source = SqlFile(PROJECT_SCHEMA, path.stem, lake.input_name(path), "")
        try:
            source = loader.read(PROJECT_SCHEMA, path, source.path)
        except ModelError as error:
            errors[source.full_name] = error
        first = sources.setdefault(source.name.lower(), source)
        if first is not source:
            errors[first.full_name] = ModelError(f"{source.path}: {first.path} has the same name")
    return list(sources.values()), errors


def _is_up_to_date(snapshot: Snapshot, sources: list[SqlFile]) -> bool:
    entries = snapshot.models.values()
    return (
        {entry.source for entry in entries} == set(sources)
        and all(entry.model and not entry.model.reads_files for entry in entries)
        and not snapshot.outdated_models()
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
    return ModelChanges(done, errors)


def _build(snapshot: Snapshot, folder: Path | None, scratch: Path | None) -> model_index.Index:
    lake = snapshot.lake
    sources = [entry.source for entry in snapshot.models.values()]
    unreadable: dict[str, ModelError] = {}
    if folder is not None:
        sources, unreadable = _read_folder(lake, folder)
    if not unreadable and _is_up_to_date(snapshot, sources):
        return snapshot.models
    # A model's relative paths start at the project's folder, which holds its folder of models.
    project = lake.root.parent if folder is None else folder.parent
    spill = {"temp_directory": str(scratch / "spill")} if scratch else {}
    with new_connection(file_search_path=str(project), **spill) as connection:
        catalog.show_in_memory(connection, replace(snapshot, models={}))
        lock_settings(connection)
        builder = ModelBuilder(connection, snapshot, scratch)
        builder.errors |= unreadable
        return builder.build(sources)


def publish(lake: Lake, folder: Path | None) -> ModelChanges:
    """Make a folder's files the lake's models. With no folder, it keeps those that it has."""

    def work() -> ModelChanges:
        with lake.workspace() as scratch, lake.writing(), lake.lock("models"):
            snapshot = Snapshot.of(lake)
            before, after = snapshot.models, _build(snapshot, folder, scratch)
            if after != before:
                model_index.write_index(lake, after, scratch)
                catalog.refresh(lake)
                # The files of the last index stay for now, for the queries that are under way.
                model_index.remove_parts(lake, keep=[*before.values(), *after.values()])
        return _changes(before, after)

    return interruptible(work)


def preview(lake: Lake, folder: Path | None, changing: Collection[str]) -> ModelChanges:
    """What `publish` would do after new runs of the `changing` pipelines. Nothing is written."""
    snapshot = Snapshot.of(lake)
    after = _build(snapshot, folder, None)
    changes = _changes(snapshot.models, after)
    # Any new run changes the lake's own tables too.
    schemas = {*changing, LAKE_SCHEMA} if changing else set()
    touched = {name for name, table in builtin.all_tables().items() if table.schema in schemas}
    for name, entry in after.items():
        if entry.model and not entry.error and touched.intersection(entry.model.reads):
            touched.add(name)
            if entry.part:
                changes.done.setdefault(name, "rebuilt")
    return changes


def follow_runs(lake: Lake) -> None:
    """Rebuild the stored models that new runs have outdated, for a command with no project."""
    if any(entry.part for entry in model_index.read_index(lake).values()):
        for error in publish(lake, None).errors.values():
            log.warning("%s", error)
