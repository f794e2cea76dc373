"""Building and publishing a project's models. One that fails spoils only those that read it.

A *model* is a user's SQL file over the lake's tables and other models. It is a view, or else
*stored*: its rows are kept in a Parquet file, its *part*. To *publish* the models is to write the
lake's *index* of them. A model that fails keeps its *last good form*, if it has had one. A
*volatile* model may give other rows each time, as when it asks for the time.
"""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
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
from gridlake.lake.model_index import ModelFile, PublishedModel, Versions
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project.definition import ModelFolders, StageResult
from gridlake.spec import column_types, lineage, loader
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, SqlFile

log = logging.getLogger("gridlake")

_SQL_FILES = "**/*.[sS][qQ][lL]"


class ModelBuilder:
    """Makes each model's view in a connection that shows the lake, after those that it reads."""

    def __init__(
        self,
        connection: Connection,
        snapshot: Snapshot,
        project_folder: Path,
        scratch: Path | None,
        memory: int,
    ) -> None:
        """Start with no models built.

        Relative paths start at `project_folder`. With no `scratch` nothing is written, so a stored
        model that is out of date stays a view.
        """
        self.connection = connection
        self.lake = snapshot.lake
        self.snapshot = snapshot
        self.tables = snapshot.tables(models={})
        self.previous = snapshot.models  # as they were last published
        self.project_folder = project_folder
        self.scratch = scratch
        self.memory = memory
        self.built: dict[str, PublishedModel] = {}
        self.versions = snapshot.versions(self.built)
        self.pending: dict[str, SqlFile] = {}
        self.parsed: dict[str, Model] = {}
        self.errors: dict[str, ModelError] = {}
        self.verified: set[Model] = set()  # the tables that are known to be undamaged

    def build(self, sources: list[SqlFile], only: str | None = None) -> model_index.ModelIndex:
        """Build all the models, or `only` one and those that it reads, and return their index."""
        self.pending = {source.full_name: source for source in sources}
        known = [*self.tables, *self.pending]
        for name, source in self.pending.items():
            try:
                self.parsed[name] = loader.parse(
                    self.connection, source, known, self.project_folder
                )
            except ModelError as error:
                self.errors.setdefault(name, error)
        _, cycle_errors = loader.in_order(self.parsed.values())
        self.errors |= cycle_errors
        names = [only] if only else list(self.pending)
        for name in names:
            self._visit(name)
        return self.built

    def _visit(self, name: str) -> None:
        """Build a model if it is still pending. If it fails, fall back on its last good form."""
        source = self.pending.pop(name, None)
        if source is None:
            return
        error = self.errors.get(name)
        if error is None:
            try:
                self.built[name] = self._build_model(source, self.parsed[name])
                return
            except ModelError as failure:
                error = failure
        self.built[name] = self._last_good_form(source, error)

    def _last_good_form(self, source: SqlFile, error: ModelError) -> PublishedModel:
        """Return the entry of a model that has failed, and restore its last view if that works."""
        self.connection.execute(f"drop view if exists {source.sql_name}")
        last = self.previous.get(source.full_name)
        if last and last.model:
            with suppress(ModelError):
                if not last.part:
                    self._build_dependencies(last.model)
                self._create_view(last.model, last.part)
                return replace(last, source=source, error=str(error))
        return PublishedModel(source, None, error=str(error))

    def _build_dependencies(self, model: Model) -> None:
        """Build the models that a model reads. Raises ModelError if one has no good form."""
        for name in model.reads:
            self._visit(name)
            is_built = name in self.built and self.built[name].model is not None
            if not is_built and name not in self.tables:
                raise ModelError(f"{model.path}: it reads {name}, which has failed")

    def _create_view(self, model: Model, part: ModelFile | None) -> None:
        """Make a model's view: over its `part` if it has one, or else of its query."""
        rows = model_index.rows_of(self.lake, model, part)
        with loader.as_model_errors(model.path), querying(self.connection):
            self.connection.execute(views.create(model, rows))

    def _build_model(self, source: SqlFile, model: Model) -> PublishedModel:
        """Build a model as its file now has it, and return its entry. Raises ModelError."""
        self._build_dependencies(model)
        self._create_view(model, part=None)
        model = loader.bind(self.connection, model, model.sql_name)
        # The lake must answer without the project's folder, so it keeps what was read from files.
        is_view = not (model.stored or model.reads_files)
        refused = () if is_view else column_types.NOT_IN_PARQUET
        column_types.refuse_types(self.connection, model, refused)
        if is_view:
            return PublishedModel(source, model, key_checked=self._check_key_of_view(model))
        model = replace(model, stored=True)
        last = self.previous.get(model.full_name)
        part = last.part if last else None
        if part is None or not self._part_is_current(model, part):
            if self.scratch is None:
                return PublishedModel(source, model, ModelFile("not yet built", 0, "", ""))
            part = self._store(model, self.scratch)
        self._create_view(model, part)
        return PublishedModel(source, model, part)

    def _is_volatile(self, model: Model) -> bool:
        return model.is_volatile or any(map(self.versions.is_volatile, model.reads))

    def _check_key_of_view(self, model: Model) -> str | None:
        """Check a view's key if its rows may have changed, and return the version that passed."""
        last = self.previous.get(model.full_name)
        if not model.key or self.scratch is None:
            return None
        version = self.versions.of_query(model)
        if self._is_volatile(model) or not last or last.key_checked != version:
            self._require_undamaged(model)
            # The check reads its rows three times, so the view is run once and its key is saved.
            key = tuple(column for column in model.columns if column.name in model.key)
            path = self.scratch / "key.parquet"
            with loader.as_model_errors(model.path):
                self._write(model, path, ", ".join(identifier(column.name) for column in key))
                self._check_key(replace(model, columns=key), path)
            path.unlink()
        return version

    def _part_is_current(self, model: Model, part: ModelFile) -> bool:
        """Whether a stored model's file is intact, and has the rows that its query would give."""
        if model.reads_files or self._is_volatile(model):
            return False
        path = model_index.folder(self.lake) / part.name
        return self.versions.is_fresh(model, part) and checksum(path) == part.checksum

    def _require_undamaged(self, model: Model) -> None:
        """Raise ModelError if anything that a model reads is damaged.

        Rows that were read from a damaged file would stay wrong after it is restored.
        """
        tables = self.snapshot.tables(self.built)
        read = set(lineage.upstream(tables, [tables[name] for name in model.reads]))
        try:
            verify.require_undamaged(self.lake, self.snapshot.current, {}, read - self.verified)
        except LakeError as error:
            raise ModelError(f"{model.path}: {error}") from error
        self.verified |= read

    def _store(self, model: Model, scratch: Path) -> ModelFile:
        """Write a model's rows to a new file in the lake, which is kept only if its key holds."""
        self._require_undamaged(model)
        version = self.versions.of_query(model)
        path = model_index.folder(self.lake) / f"model-{os.urandom(12).hex()}.parquet"
        path.parent.mkdir(exist_ok=True)
        with replacing(path, scratch) as draft, loader.as_model_errors(model.path):
            self._write(model, draft)
            self._check_key(model, draft)
        return ModelFile(path.name, path.stat().st_size, checksum(path), version)

    def _write(self, model: Model, path: Path, columns: str = "*") -> None:
        """Run a model's query, and write some of its columns to a Parquet file."""

        def write(rows: Relation) -> None:
            result_files.write_parquet(rows, path)

        from gridlake.engine.routes import Router  # a run with no models starts sooner without it

        as_a_view = {**self.built, model.full_name: PublishedModel(model, model)}
        with (
            querying(self.connection),
            showing_progress(model.full_name, self.connection) as progress,
            closing(Router(self.connection, self.memory)) as router,
        ):
            snapshot = replace(self.snapshot, models=as_a_view)
            router.answer(snapshot, f"select {columns} from {model.sql_name}", write, progress)

    def _check_key(self, model: Model, part: Path) -> None:
        if fault := fault_in_key(self.connection, model, part):
            raise ModelError(fault)


def fault_in_key(connection: Connection, model: Model, part: Path) -> str | None:
    """Describe the first key that is null or repeated in a file of a model's rows, if one is."""
    if not model.key:
        return None
    bad_keys = model.bad_keys(f"({views.over_parts(model, [str(part)])})")
    first = f"select columns(*)::varchar from ({bad_keys} order by all limit 1)"
    row = connection.execute(first).fetchone()
    if row is None:
        return None
    values = ", ".join(f"{name}={value}" for name, value in zip(model.key, row, strict=True))
    return f"{model.path}: its key is {'null' if None in row else 'repeated'} ({values})"


@dataclass
class ModelChanges(StageResult):
    """What publishing has done to the models, and which of them have failed."""

    done: dict[str, str]  # published, rebuilt or removed, by name

    def changes(self) -> list[str]:
        """Return a line for each model that has changed."""
        return [f"{name}: {change}" for name, change in self.done.items()]


def _model_files(folder: Path) -> Sequence[Path]:
    return files_matching(folder.absolute(), _SQL_FILES)


def names_in(folder: Path | None) -> list[str]:
    """Return the names of the models in a folder, without their schema."""
    return [path.stem for path in _model_files(folder)] if folder else []


def sources_behind(folder: Path, name: str) -> tuple[tuple[str, ...], set[str]]:
    """Return the SQL of a model and of the models that it reads, and the pipelines that they read.

    A mistake in one of them is passed over here, and shows when the model is built.
    """
    unread = {path.stem.lower(): path for path in _model_files(folder)}
    texts = []
    pipelines = set()
    pending = [name.lower()]
    with borrowed() as connection:
        while pending:
            schema, _, table = pending.pop().rpartition(".")
            if schema not in ("", PROJECT_SCHEMA, LAKE_SCHEMA):
                pipelines.add(schema)
            elif schema != LAKE_SCHEMA and table in unread:
                path = unread.pop(table)
                with suppress(ModelError, QueryError):
                    text = loader.read_source(path, str(path))
                    texts.append(text)
                    query = parser.parse(connection, text)
                    pending += query.tables
                    pipelines.update(query.macro_schemas)
    return tuple(texts), pipelines


def _read_folder(lake: Lake, folder: Path) -> tuple[list[SqlFile], dict[str, ModelError]]:
    """Return a folder's SQL files, and the error of each unusable one by its model's name."""
    if not folder.is_dir():
        raise UsageError(f"{folder}: there is no such folder of models")
    sources: dict[str, SqlFile] = {}
    errors = {}
    for path in _model_files(folder):
        source = SqlFile(PROJECT_SCHEMA, path.stem, lake.input_name(path), "")
        try:
            source = loader.read(PROJECT_SCHEMA, path, source.path)
        except ModelError as error:
            errors[source.full_name] = error
        first = sources.setdefault(source.name.lower(), source)
        if first is not source:
            errors[first.full_name] = ModelError(f"{source.path}: {first.path} has the same name")
    return list(sources.values()), errors


def _needs_no_build(entry: PublishedModel, snapshot: Snapshot, versions: Versions) -> bool:
    """Whether building a model again would neither change it nor have to check its key."""
    model = entry.model
    if model is None or model.reads_files:
        return False
    # An edit to a user's pipeline may have changed the columns of a view that reads it.
    if any(name.partition(".")[0] in snapshot.user_pipelines for name in model.reads):
        return False
    if not entry.part and not model.key:
        return True
    if versions.is_volatile(entry.source.full_name):
        return False
    return bool(entry.part) or entry.key_checked == versions.of_query(model)


def _is_up_to_date(snapshot: Snapshot, sources: list[SqlFile], folders: ModelFolders) -> bool:
    """Whether the lake's models are what a build of some files would give."""
    entries = snapshot.models.values()
    versions = snapshot.versions(snapshot.models)
    return (
        {entry.source for entry in entries} == set(sources)
        and all(entry.project == snapshot.lake.input_name(folders.project) for entry in entries)
        and all(entry.owner == folders.owner for entry in entries)
        and all(_needs_no_build(entry, snapshot, versions) for entry in entries)
        and not snapshot.outdated_models()
    )


def _changes(before: model_index.ModelIndex, after: model_index.ModelIndex) -> ModelChanges:
    """Compare two indexes of the models."""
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
def _open_builder(
    snapshot: Snapshot, folders: ModelFolders, memory: int | None, scratch: Path | None
) -> Iterator[ModelBuilder]:
    """Yield a builder with a new connection, which shows a snapshot without its models."""
    memory = machine.memory_for_data(memory)
    settings = {"file_search_path": str(folders.project)}  # for a path that is computed
    if scratch:
        settings["temp_directory"] = str(scratch / "spill")
    with new_connection(memory, **settings) as connection:
        catalog.show_in_memory(connection, replace(snapshot, models={}))
        lock_settings(connection)
        yield ModelBuilder(connection, snapshot, folders.project, scratch, memory)


def _build(
    snapshot: Snapshot, folders: ModelFolders | None, memory: int | None, scratch: Path | None
) -> model_index.ModelIndex:
    """Build the models of some `folders`, or else those that the lake has, and give their index."""
    lake = snapshot.lake
    sources: list[SqlFile] = []
    unreadable: dict[str, ModelError] = {}
    if folders is None:
        sources = [entry.source for entry in snapshot.models.values()]
        recorded = (entry.project for entry in snapshot.models.values() if entry.project)
        project_folder = lake.input_path(next(recorded, "."))
        folders = ModelFolders(None, project_folder, model_index.owner_of(snapshot.models))
    elif folders.models:
        sources, unreadable = _read_folder(lake, folders.models)
    snapshot = replace(snapshot, declared={})  # it already has only the jobs that count
    if not unreadable and _is_up_to_date(snapshot, sources, folders):
        return snapshot.models
    with _open_builder(snapshot, folders, memory, scratch) as builder:
        builder.errors |= unreadable
        index = builder.build(sources)
    project = lake.input_name(folders.project)
    return {
        name: replace(entry, project=project, owner=folders.owner) for name, entry in index.items()
    }


@contextmanager
def as_views(
    snapshot: Snapshot, folders: ModelFolders, only: str | None = None, memory: int | None = None
) -> Iterator[tuple[Connection, model_index.ModelIndex]]:
    """Yield a connection in which the models are views over a snapshot, and their index.

    With `only`, these are one model and those that it reads. Nothing is published. The index has
    the error of each model that cannot be built.
    """
    assert folders.models
    sources, unreadable = _read_folder(snapshot.lake, folders.models)
    with _open_builder(replace(snapshot, models={}), folders, memory, None) as builder:
        builder.errors |= unreadable
        yield builder.connection, builder.build(sources, only)


@contextmanager
def as_view(
    snapshot: Snapshot, folders: ModelFolders, name: str, memory: int | None
) -> Iterator[tuple[Connection, dict[str, Model]]]:
    """Yield a connection in which one model is a view over a snapshot, and all its tables.

    Nothing is published. Raises ModelError if the model cannot be built.
    """
    with as_views(snapshot, folders, name, memory) as (connection, index):
        if name not in index:
            raise ModelError(f"{name} has no file")
        if index[name].error:
            raise ModelError(index[name].error)
        yield connection, snapshot.tables(index)


def publish(lake: Lake, folders: ModelFolders | None, memory: int | None = None) -> ModelChanges:
    """Make a project's files the lake's models, and return what has changed.

    With no `folders`, the lake keeps the models that it has, and brings them up to date.
    """

    def work() -> ModelChanges:
        with lake.workspace() as scratch, lake.writing(), lake.lock("models"):
            whole = Snapshot.of(lake)
            seen = whole.seen_by(folders.owner) if folders else whole.for_models
            before = whole.models
            after = _build(seen, folders, memory, scratch)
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
    snapshot: Snapshot, folders: ModelFolders | None, changing: Collection[str]
) -> tuple[ModelChanges, model_index.ModelIndex, set[str]]:
    """Say what `publish` would do after new runs of the `changing` pipelines, and write nothing.

    Returns the changes, the models as they would be, and the tables whose rows those runs may
    change.
    """
    after = _build(snapshot, folders, memory=None, scratch=None)
    changes = _changes(snapshot.models, after)
    # Any new run changes the lake's own tables too.
    schemas = {*changing, LAKE_SCHEMA} if changing else set()
    changing_tables = {
        name for name, table in snapshot.tables({}).items() if table.schema in schemas
    }
    for name, entry in after.items():
        if entry.model and not entry.error and changing_tables.intersection(entry.model.reads):
            changing_tables.add(name)
            if entry.part:
                changes.done.setdefault(name, "rebuilt")
    return changes, after, changing_tables


def rebuild_outdated(lake: Lake, memory: int | None = None) -> None:
    """Rebuild the stored models that new runs have outdated, for a command with no project."""
    if not any(entry.part for entry in model_index.read_index(lake).values()):
        return
    # Only if one is outdated, since a model that reads a file or the time would be built anew,
    # and then differ from its export.
    if Snapshot.of(lake).outdated_models():
        for error in publish(lake, None, memory).errors.values():
            log.warning("%s", error)
