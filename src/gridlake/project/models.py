"""Building and publishing a project's models. One that fails spoils only those that read it."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gridlake.base import machine, parser
from gridlake.base.connection import (
    Connection,
    Relation,
    borrowed,
    lock_settings,
    new_connection,
    querying,
)
from gridlake.base.disk import checksum, files_matching, replacing
from gridlake.base.errors import LakeError, ModelError, QueryError, UsageError
from gridlake.base.progress import showing_progress
from gridlake.base.text import identifier
from gridlake.base.threads import interruptible
from gridlake.lake import catalog, health, model_index, result_files, verify, views
from gridlake.lake.model_index import ModelFile, PublishedModel
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project.definition import Folders, StageResult
from gridlake.spec import column_types, lineage, loader
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, SqlFile

log = logging.getLogger("gridlake")

_FILES = "**/*.[sS][qQ][lL]"


class ModelBuilder:
    """Makes each model's view in a connection that shows the lake, after those that it reads."""

    def __init__(
        self,
        connection: Connection,
        snapshot: Snapshot,
        project: Path,
        scratch: Path | None,
        memory: int,
    ) -> None:
        """Paths start at the folder `project`. With no `scratch`, stored models stay views."""
        self.connection = connection
        self.lake = snapshot.lake
        self.snapshot = snapshot
        self.tables = snapshot.tables(models={})
        self.before = snapshot.models
        self.project = project
        self.scratch = scratch
        self.memory = memory
        self.built: dict[str, PublishedModel] = {}
        self.versions = snapshot.versions(self.built)
        self.waiting: dict[str, SqlFile] = {}
        self.parsed: dict[str, Model] = {}
        self.errors: dict[str, ModelError] = {}
        self.verified: set[Model] = set()

    def build(self, sources: list[SqlFile], only: str | None = None) -> model_index.ModelIndex:
        """Build all the models, or `only` one and those that it reads."""
        self.waiting = {source.full_name: source for source in sources}
        known = [*self.tables, *self.waiting]
        for name, source in self.waiting.items():
            try:
                self.parsed[name] = loader.parse(self.connection, source, known, self.project)
            except ModelError as error:
                self.errors.setdefault(name, error)
        self.errors |= loader.in_order(self.parsed.values())[1]
        for name in [only] if only else list(self.waiting):
            self._visit(name)
        return self.built

    def _visit(self, name: str) -> None:
        """Build a model if it is still waiting, or else fall back on its last good form."""
        if (source := self.waiting.pop(name, None)) is None:
            return
        error = self.errors.get(name)
        if error is None:
            try:
                self.built[name] = self._new_form(source, self.parsed[name])
                return
            except ModelError as failure:
                error = failure
        self.connection.execute(f"drop view if exists {source.sql_name}")
        entry = PublishedModel(source, None, error=str(error))
        if (last := self.before.get(name)) and last.model:
            with suppress(ModelError):
                if not last.part:
                    self._require(last.model)
                self._show(last.model, model_index.rows_of(self.lake, last.model, last.part))
                entry = replace(last, source=source, error=str(error))
        self.built[name] = entry

    def _require(self, model: Model) -> None:
        for name in model.reads:
            self._visit(name)
            is_built = name in self.built and self.built[name].model is not None
            if not is_built and name not in self.tables:
                raise ModelError(f"{model.path}: it reads {name}, which has failed")

    def _show(self, model: Model, rows: str) -> None:
        with loader.as_model_errors(model.path), querying(self.connection):
            self.connection.execute(views.create(model, rows))

    def _new_form(self, source: SqlFile, model: Model) -> PublishedModel:
        self._require(model)
        self._show(model, model_index.rows_of(self.lake, model, None))
        model = loader.bind(self.connection, model, model.sql_name)
        # The lake must answer without the project's folder, so it keeps what was read from files.
        is_view = not (model.stored or model.reads_files)
        refused = () if is_view else column_types.NOT_IN_PARQUET
        column_types.refuse_types(self.connection, model, refused)
        if is_view:
            return PublishedModel(source, model, key_checked=self._check_key_of_view(model))
        model = replace(model, stored=True)
        part = self.before[model.full_name].part if model.full_name in self.before else None
        if part is None or not self._still_holds(model, part):
            if self.scratch is None:
                return PublishedModel(source, model, ModelFile("not yet built", 0, "", ""))
            part = self._store(model, self.scratch)
        self._show(model, model_index.rows_of(self.lake, model, part))
        return PublishedModel(source, model, part)

    def _is_volatile(self, model: Model) -> bool:
        return model.is_volatile or any(map(self.versions.is_volatile, model.reads))

    def _check_key_of_view(self, model: Model) -> str | None:
        """Check a view's key if its rows may have changed. Gives the version in which it holds."""
        last = self.before.get(model.full_name)
        if not model.key or self.scratch is None:
            return None
        version = self.versions.of_query(model)
        if self._is_volatile(model) or not last or last.key_checked != version:
            self._require_sound(model)
            # The check reads its rows three times, so the view is run once and its key is saved.
            key = tuple(column for column in model.columns if column.name in model.key)
            path = self.scratch / "key.parquet"
            with loader.as_model_errors(model.path):
                self._write(model, path, ", ".join(identifier(column.name) for column in key))
                self._check_key(replace(model, columns=key), path)
            path.unlink()
        return version

    def _still_holds(self, model: Model, part: ModelFile) -> bool:
        if model.reads_files or self._is_volatile(model):
            return False
        path = model_index.folder(self.lake) / part.name
        return self.versions.is_fresh(model, part) and checksum(path) == part.checksum

    def _require_sound(self, model: Model) -> None:
        """Rows that were read from a decayed part would stay wrong after it is restored."""
        tables = self.snapshot.tables(self.built)
        read = set(lineage.upstream(tables, [tables[name] for name in model.reads]))
        try:
            verify.require_undamaged(self.lake, self.snapshot.current, {}, read - self.verified)
        except LakeError as error:
            raise ModelError(f"{model.path}: {error}") from error
        self.verified |= read

    def _store(self, model: Model, scratch: Path) -> ModelFile:
        self._require_sound(model)
        version = self.versions.of_query(model)
        path = model_index.folder(self.lake) / f"model-{os.urandom(12).hex()}.parquet"
        path.parent.mkdir(exist_ok=True)
        with replacing(path, scratch) as draft, loader.as_model_errors(model.path):
            self._write(model, draft)
            self._check_key(model, draft)
        return ModelFile(path.name, path.stat().st_size, checksum(path), version)

    def _write(self, model: Model, path: Path, columns: str = "*") -> None:
        def write(rows: Relation) -> None:
            result_files.write_parquet(rows, path)

        from gridlake.engine.routes import Router  # a run with no models starts sooner without it

        as_a_view = {**self.built, model.full_name: PublishedModel(model, model)}
        with (
            querying(self.connection),
            showing_progress(model.full_name, self.connection) as progress,
            closing(Router(self.connection, self.memory)) as router,
        ):
            lake = replace(self.snapshot, models=as_a_view)
            router.answer(lake, f"select {columns} from {model.sql_name}", write, progress)

    def _check_key(self, model: Model, part: Path) -> None:
        if fault := fault_in_key(self.connection, model, part):
            raise ModelError(fault)


def fault_in_key(connection: Connection, model: Model, part: Path) -> str | None:
    """Name the first key that is null or repeated in a file of a model's rows."""
    if not model.key:
        return None
    bad_keys = model.bad_keys(f"({views.over_parts(model, [str(part)])})")
    first = f"select columns(*)::varchar from ({bad_keys} order by all limit 1)"
    if (row := connection.execute(first).fetchone()) is None:
        return None
    values = ", ".join(f"{name}={value}" for name, value in zip(model.key, row, strict=True))
    return f"{model.path}: its key is {'null' if None in row else 'repeated'} ({values})"


@dataclass
class ModelChanges(StageResult):
    done: dict[str, str]  # published, rebuilt or removed, by name

    def changes(self) -> list[str]:
        return [f"{name}: {what}" for name, what in self.done.items()]


def names_in(folder: Path | None) -> list[str]:
    """Those of the models in a folder, without their schema."""
    return [path.stem for path in files_matching(folder.absolute(), _FILES)] if folder else []


def sources_behind(folder: Path, name: str) -> tuple[tuple[str, ...], set[str]]:
    """The text of a model and of the models that it reads, and the pipelines that those read.

    A mistake in one of them is passed over here, and shows when the model is built.
    """
    paths = {path.stem.lower(): path for path in files_matching(folder.absolute(), _FILES)}
    texts, schemas, waiting = [], set(), [name.lower()]
    with borrowed() as connection:
        while waiting:
            schema, _, table = waiting.pop().rpartition(".")
            if schema not in ("", PROJECT_SCHEMA, LAKE_SCHEMA):
                schemas.add(schema)
            elif schema != LAKE_SCHEMA and (path := paths.pop(table, None)):
                with suppress(ModelError, QueryError):
                    texts.append(loader.text_of(path, str(path)))
                    query = parser.parse(connection, texts[-1])
                    waiting += query.tables
                    schemas.update(query.macro_schemas)
    return tuple(texts), schemas


def _read_folder(lake: Lake, folder: Path) -> tuple[list[SqlFile], dict[str, ModelError]]:
    """The folder's files, and the errors of those that cannot be read, by the model's name."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder of models")
    sources: dict[str, SqlFile] = {}
    errors = {}
    for path in files_matching(folder.absolute(), _FILES):
        source = SqlFile(PROJECT_SCHEMA, path.stem, lake.input_name(path), "")
        try:
            source = loader.read(PROJECT_SCHEMA, path, source.path)
        except ModelError as error:
            errors[source.full_name] = error
        first = sources.setdefault(source.name.lower(), source)
        if first is not source:
            errors[first.full_name] = ModelError(f"{source.path}: {first.path} has the same name")
    return list(sources.values()), errors


def _is_up_to_date(snapshot: Snapshot, sources: list[SqlFile], folders: Folders) -> bool:
    entries, versions = snapshot.models.values(), snapshot.versions(snapshot.models)
    return (
        {entry.source for entry in entries} == set(sources)
        and all(entry.project == snapshot.lake.input_name(folders.project) for entry in entries)
        and all(entry.owner == folders.owner for entry in entries)
        and all(entry.model and not entry.model.reads_files for entry in entries)
        and not any(
            entry.part and versions.is_volatile(entry.source.full_name) for entry in entries
        )
        and not snapshot.outdated_models()
        and all(
            entry.key_checked == versions.of_query(entry.model)
            and not versions.is_volatile(entry.source.full_name)
            for entry in entries
            if entry.model and entry.model.key and not entry.part
        )
        # An edit to a user's pipeline may have changed the columns of a view that reads it.
        and not any(
            name.partition(".")[0] in snapshot.user_pipelines
            for entry in entries
            for name in (entry.model.reads if entry.model else ())
        )
    )


def _changes(before: model_index.ModelIndex, after: model_index.ModelIndex) -> ModelChanges:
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
    memory = machine.memory_for_data(memory)
    settings = {"file_search_path": str(folders.project)}  # for a path that is computed
    if scratch:
        settings["temp_directory"] = str(scratch / "spill")
    with new_connection(memory, **settings) as connection:
        catalog.show_in_memory(connection, replace(snapshot, models={}))
        lock_settings(connection)
        yield ModelBuilder(connection, snapshot, folders.project, scratch, memory)


def _build(
    snapshot: Snapshot, folders: Folders | None, memory: int | None, scratch: Path | None
) -> model_index.ModelIndex:
    """Build the models of some `folders`, or else those that the lake has."""
    lake = snapshot.lake
    sources = [entry.source for entry in snapshot.models.values()]
    unreadable: dict[str, ModelError] = {}
    if folders is None:
        recorded = (entry.project for entry in snapshot.models.values() if entry.project)
        owner = model_index.owner_of(snapshot.models)
        folders = Folders(None, lake.input_path(next(recorded, ".")), owner)
    elif folders.models:
        sources, unreadable = _read_folder(lake, folders.models)
    else:
        sources = []
    snapshot = replace(snapshot, declared={})  # it has only the jobs that count already
    if not unreadable and _is_up_to_date(snapshot, sources, folders):
        return snapshot.models
    with _builder(snapshot, folders, memory, scratch) as builder:
        builder.errors |= unreadable
        index = builder.build(sources)
    project = lake.input_name(folders.project)
    return {
        name: replace(entry, project=project, owner=folders.owner) for name, entry in index.items()
    }


@contextmanager
def as_views(
    snapshot: Snapshot, folders: Folders, only: str | None = None, memory: int | None = None
) -> Iterator[tuple[Connection, model_index.ModelIndex]]:
    """A connection in which the models, or `only` one, are views over a snapshot.

    Nothing is published. The index has the error of each model that cannot be built.
    """
    assert folders.models
    sources, unreadable = _read_folder(snapshot.lake, folders.models)
    with _builder(replace(snapshot, models={}), folders, memory, None) as builder:
        builder.errors |= unreadable
        yield builder.connection, builder.build(sources, only)


@contextmanager
def as_view(
    snapshot: Snapshot, folders: Folders, name: str, memory: int | None
) -> Iterator[tuple[Connection, dict[str, Model]]]:
    """A connection in which one model is a view over a snapshot; and all the tables that it has.

    Nothing is published. Raises ModelError if the model cannot be built.
    """
    with as_views(snapshot, folders, name, memory) as (connection, index):
        if name not in index or index[name].error:
            raise ModelError(index[name].error if name in index else f"{name} has no file")
        yield connection, snapshot.tables(index)


def publish(lake: Lake, folders: Folders | None, memory: int | None = None) -> ModelChanges:
    """Make a project's files the lake's models. With no `folders`, it keeps those that it has."""

    def work() -> ModelChanges:
        with lake.workspace() as scratch, lake.writing(), lake.lock("models"):
            whole = Snapshot.of(lake)
            seen = whole.seen_by(folders.owner) if folders else whole.for_models
            before, after = whole.models, _build(seen, folders, memory, scratch)
            if after != before:
                model_index.write_index(lake, after, scratch)
                catalog.refresh(lake, machine.memory_for_data(memory))
                # The files of the last index stay for now, for the queries that are under way.
                model_index.remove_parts(lake, keep=[*before.values(), *after.values()])
        changes = _changes(before, after)
        if after and folders and folders.owner:
            read = {name for entry in after.values() if entry.model for name in entry.model.reads}
            jobs = [state for state in whole.health if state.kind == "job"]
            changes.obstacle = health.obstacle_to(read, jobs, folders.owner)
        return changes

    return interruptible(work)


def preview(
    snapshot: Snapshot, folders: Folders | None, changing: Collection[str]
) -> tuple[ModelChanges, model_index.ModelIndex, set[str]]:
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
    if not any(entry.part for entry in model_index.read_index(lake).values()):
        return
    # Only then, because a model that reads a file or the time would differ from its export.
    if Snapshot.of(lake).outdated_models():
        for error in publish(lake, None, memory).errors.values():
            log.warning("%s", error)
