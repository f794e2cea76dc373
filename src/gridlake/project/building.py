"""Building a project's models, so that one that fails spoils only those that read it."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gridlake.base import storing
from gridlake.base.connection import Connection, querying
from gridlake.base.disk import checksum, replacing
from gridlake.base.errors import LakeError, ModelError
from gridlake.lake import model_index, verify, views
from gridlake.lake.model_index import Part, Published
from gridlake.lake.snapshot import Snapshot
from gridlake.spec import lineage, loader
from gridlake.spec.model import Model, SqlFile


class ModelBuilder:
    """Makes each model's view in a connection that shows the lake, after those that it reads."""

    def __init__(
        self, connection: Connection, snapshot: Snapshot, project: Path, scratch: Path | None
    ) -> None:
        """Paths start at the folder `project`. With no `scratch`, stored models stay views."""
        self.connection = connection
        self.lake = snapshot.lake
        self.snapshot = snapshot
        self.tables = snapshot.tables(models={})
        self.before = snapshot.models
        self.project = project
        self.scratch = scratch
        self.built: dict[str, Published] = {}
        self.versions = snapshot.versions(self.built)
        self.waiting: dict[str, SqlFile] = {}
        self.parsed: dict[str, Model] = {}
        self.errors: dict[str, ModelError] = {}
        self.verified: set[Model] = set()

    def build(self, sources: list[SqlFile], only: str | None = None) -> model_index.Index:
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
        project = self.lake.input_name(self.project)
        return {name: replace(entry, project=project) for name, entry in self.built.items()}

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
        entry = Published(source, None, error=str(error))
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
        with loader.naming(model.path), querying(self.connection):
            self.connection.execute(views.create(model, rows))

    def _new_form(self, source: SqlFile, model: Model) -> Published:
        self._require(model)
        self._show(model, model_index.rows_of(self.lake, model, None))
        model = loader.bind(self.connection, model, model.sql_name)
        # The lake must answer without the project's folder, so it keeps what was read from files.
        if not (model.stored or model.reads_files):
            return Published(source, model)
        model = replace(model, stored=True)
        part = self.before[model.full_name].part if model.full_name in self.before else None
        if part is None or not self._still_holds(model, part):
            if self.scratch is None:
                return Published(source, model, Part("not yet built", 0, "", ""))
            part = self._store(model, self.scratch)
        self._show(model, model_index.rows_of(self.lake, model, part))
        return Published(source, model, part)

    def _still_holds(self, model: Model, part: Part) -> bool:
        if (
            model.reads_files
            or model.is_volatile
            or any(map(self.versions.is_volatile, model.reads))
        ):
            return False
        path = model_index.folder(self.lake) / part.name
        return self.versions.is_fresh(model, part) and checksum(path) == part.checksum

    def _require_sound(self, model: Model) -> None:
        """Rows that were read from a decayed part would stay wrong after it is restored."""
        tables = self.snapshot.tables(self.built)
        read = set(lineage.upstream(tables, [tables[name] for name in model.reads]))
        try:
            verify.require_sound(self.lake, self.snapshot.current, {}, read - self.verified)
        except LakeError as error:
            raise ModelError(f"{model.path}: {error}") from error
        self.verified |= read

    def _store(self, model: Model, scratch: Path) -> Part:
        self._require_sound(model)
        version = self.versions.of_query(model)
        path = model_index.folder(self.lake) / f"model-{os.urandom(12).hex()}.parquet"
        path.parent.mkdir(exist_ok=True)
        with replacing(path, scratch) as draft, loader.naming(model.path):
            with querying(self.connection):
                rows = self.connection.sql(f"from {model.sql_name}")
                storing.write_parquet(rows, draft, storing.EXACT, {})
            self._check_key(model, draft)
        return Part(path.name, path.stat().st_size, checksum(path), version)

    def _check_key(self, model: Model, part: Path) -> None:
        if not model.key:
            return
        bad_keys = model.bad_keys(f"({views.over_parts(model, [str(part)])})")
        first = f"select columns(*)::varchar from ({bad_keys} order by all limit 1)"
        if row := self.connection.execute(first).fetchone():
            fault = "null" if None in row else "repeated"
            values = ", ".join(
                f"{name}={value}" for name, value in zip(model.key, row, strict=True)
            )
            raise ModelError(f"{model.path}: its key is {fault} ({values})")
