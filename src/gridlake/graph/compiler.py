"""Loading all the models of sql/ through DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import duckdb

from gridlake.db.connection import Connection, new_connection
from gridlake.errors import ModelError, unknown
from gridlake.graph import files, loader
from gridlake.graph.model import LAKE_SCHEMA, STAMP, Model, SqlFile

_NO_LOOPS = ("audits", "macros")


def _read(schema: str, path: Path) -> SqlFile:
    return loader.read(schema, path, files.shown(path))


def _is_create_table(file: SqlFile) -> bool:
    starts = (at for at, kind in duckdb.tokenize(file.text) if kind != duckdb.token_type.comment)
    return file.text.encode()[next(starts, 0) :].lower().startswith(b"create")


def _stamped(model: Model) -> Model:
    """A pipeline's table as the lake has it, with `job` and `input` after `run_id`."""
    if "run_id" not in [column.name.lower() for column in model.columns]:
        raise ModelError(f"{model.path}: a table of a pipeline needs the column run_id")
    names = [column.name for column in model.columns]
    for name in (*model.not_null, *dict(model.defaults)):
        if name not in names:
            raise ModelError(f"{model.path}: {unknown('column', name, names)}")
    stamp = [column.name for column in STAMP]
    own = [column for column in model.columns if column.name.lower() not in stamp]
    return replace(model, columns=(*STAMP, *own))


@dataclass
class _Compiler:
    connection: Connection  # has an empty view for each of `tables`, to bind queries against
    tables: dict[str, Model] = field(default_factory=dict)  # each after those that it reads
    broken: dict[SqlFile, ModelError] = field(default_factory=dict)

    def load(self, schema: str, paths: list[Path], others: list[str]) -> None:
        """Add the files of a folder, which may read each other and the tables `others`."""
        self.connection.execute(f"create schema if not exists {schema}; use {schema}")
        for statements in files.macros(schema).values():
            self.connection.execute(statements)
        sources = {file.full_name: file for file in (_read(schema, path) for path in paths)}
        # The temporary tables of a loop, as regions/labels.sql reads, are defined in a subfolder.
        loops = (files.ROOT / schema).glob("*/*.sql")
        working = {path.stem: path for path in loops if path.parent.name not in _NO_LOOPS}
        known = [*sources, *others, *working]

        parsed = []
        for file in sources.values():
            with self._unless_broken(file):
                parsed.append(self._parse(file, known))
        ordered, cycles = loader.in_order(parsed)
        self.broken |= {sources[name]: error for name, error in cycles.items()}
        for model in ordered:
            with self._unless_broken(sources[model.full_name]):
                self._add(self._see_through(model, working, known))

    @contextmanager
    def _unless_broken(self, file: SqlFile) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            self.broken[file] = error

    def _parse(self, file: SqlFile, known: list[str]) -> Model:
        if _is_create_table(file):
            return loader.declared(file, query=None)
        return loader.parse(self.connection, file, known)

    def _see_through(self, model: Model, working: dict[str, Path], known: list[str]) -> Model:
        """Make the temporary tables that a model reads, and have it read what they read."""
        reads = set(model.reads) - working.keys()
        for name in working.keys() & model.reads:
            inner = loader.parse(self.connection, _read(model.schema, working[name]), known)
            reads.update(self._see_through(inner, working, known).reads)
            with loader.naming(inner.path):
                self.connection.execute(f"create or replace view {name} as {inner.query}")
        return replace(model, reads=tuple(sorted(reads)))

    def _with_remarks_of_inputs(self, model: Model) -> Model:
        """A column that is handed on as it is keeps its comment."""
        inputs = (self.tables[name] for name in model.reads if self.tables[name].optional)
        remarks = {column.name: column.about for each in inputs for column in each.own_columns}
        columns = (
            replace(each, about=each.about or remarks.get(each.name, "")) for each in model.columns
        )
        return replace(model, columns=tuple(columns))

    def _add(self, model: Model) -> None:
        with loader.naming(model.path):
            if model.query is None:
                self.connection.execute(model.text)
                model = loader.bind(self.connection, model, model.sql_name)
                self.connection.execute(f"drop table {model.sql_name}")
            else:
                model = loader.bind(self.connection, model, f"({model.query}\n)")
            if model.optional:
                model = self._with_remarks_of_inputs(model)
            if model.schema in files.pipelines():
                model = _stamped(model)
            self.connection.execute(f"create view {model.sql_name} as {model.no_rows()}")
        self.tables[model.full_name] = model


def compile_all() -> tuple[dict[str, Model], dict[SqlFile, ModelError]]:
    """The tables, each after those that it reads; and the files that define none, with why."""
    with new_connection() as connection:
        compiler = _Compiler(connection)
        compiler.load(files.INTERNAL, files.in_folder(files.INTERNAL), [])
        internal = list(compiler.tables)
        for pipeline in files.pipelines():
            compiler.load(pipeline, files.in_folder(pipeline), [])
        compiler.load(LAKE_SCHEMA, files.in_folder(""), internal)
    public = {
        name: replace(model, reads=tuple(each for each in model.reads if each not in internal))
        for name, model in compiler.tables.items()
        if name not in internal
    }
    return public, compiler.broken
