"""Binding a folder's queries against empty tables, which gives their columns and their mistakes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gridlake.base import parser
from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError, QueryError, unknown
from gridlake.base.text import identifier
from gridlake.spec import column_types, loader, loops
from gridlake.spec.macros import Macros
from gridlake.spec.model import STAMP, Check, Model
from gridlake.spec.reading import Reader, given_file, names_the_run

# `--json` has these beside the summary's figures.
_KEYS_OF_A_RESULT = ("pipeline", "status", "path", "notes", "error")
_STAMP_NAMES = [column.name for column in STAMP]


def _check_columns(model: Model, has_run_id: bool) -> None:
    taken = [] if has_run_id else list(_STAMP_NAMES)
    if model.name == "summary":
        taken += _KEYS_OF_A_RESULT
    for column in model.columns:
        if column.name.lower() in taken:
            raise ModelError(
                f"{model.path}: gridlake uses the name {column.name}; rename that column"
            )
    if wrong := {*model.not_null, *dict(model.defaults)} - set(model.names):
        raise ModelError(f"{model.path}: {unknown('column', min(wrong), model.names)}")
    if all(name.lower() in _STAMP_NAMES for name in model.names):
        raise ModelError(f"{model.path}: it has no column of its own")
    row = model.column("row")
    if model.halo and not (row and row.type in column_types.INTEGERS):
        raise ModelError(f"{model.path}: a table with a halo needs a column row that is an integer")


@dataclass
class Binder:
    """Its connection is shown an empty view of each table that a query reads."""

    connection: Connection
    is_trusted: bool
    tables: dict[str, Model]  # those that are bound, by their full names
    macros: Macros | None = None

    def _show(self, names: Iterable[str], stamped: bool) -> None:
        for table in map(self.tables.__getitem__, names):
            rows = table.no_rows(stamped)
            self.connection.execute(f"create or replace view {table.sql_name} as {rows}")

    def _prepare(self, model: Model) -> bool:
        """Make all that a query reads. Gives whether that shows `run_id`, `job` and `input`.

        It does not to a query that knows nothing of runs, whose `select *` would else take them.
        """
        texts = [model.text, *(step.query or "" for step in loops.flattened(model.loop))]
        if self.macros:
            texts += [self.macros.by_name[name].statement for name in model.macros]
        reads_a_view = any(not self.tables[name].stored for name in model.reads)
        sees_stamp = self.is_trusted or reads_a_view or any(map(names_the_run, texts))
        self._show(model.reads, sees_stamp)
        self._show(model.calls, stamped=False)
        if self.macros:
            self.macros.create(model.macros)
        return sees_stamp

    def _with_columns(self, model: Model) -> Model:
        loops.bind(self.connection, model.loop)
        model = loader.bind(self.connection, model, f"({model.query}\n)")
        loops.drop_working_tables(self.connection, model.loop)
        return model

    def _is_handed_on(self, model: Model, name: str) -> bool:
        """Whether a query's column `run_id`, `job` or `input` is that of a table that it reads.

        The tables are shown with a type for that column that nothing else has.
        """
        marker = "ENUM('handed on')"
        for table in map(self.tables.__getitem__, model.reads):
            rows = f"select * replace (null::{marker} as {name}) from ({table.no_rows()})"
            self.connection.execute(f"create or replace view {table.sql_name} as {rows}")
        try:
            columns = self._with_columns(model).columns
        except ModelError:  # it computes with the column, as in `input[1:3]`
            return False
        return any((column.name.lower(), column.type) == (name, marker) for column in columns)

    def reads_the_size(self, model: Model) -> bool:
        """Whether a query needs `height` or `width` of `parameters`, or hands them on."""
        names = self.bound(model).names
        parameters = self.tables[f"{model.schema}.parameters"]
        rows = f"select * exclude (height, width) from ({parameters.no_rows(self._prepare(model))})"
        self.connection.execute(f"create or replace view {parameters.sql_name} as {rows}")
        try:
            return self._with_columns(model).names != names
        except ModelError:
            return True

    def bound(self, model: Model) -> Model:
        """The model of a query, with its columns."""
        sees_stamp = self._prepare(model)
        return replace(self._with_columns(model), sees_stamp=sees_stamp)

    def _check_defaults(self, model: Model) -> None:
        """They go into the lake's views, where a bad one would spoil them all."""
        kinds = {column.name: column.type for column in model.columns}
        for name, value in model.defaults:
            with loader.as_model_errors(f"{model.path}: the default of {name} must be a constant"):
                query = parser.parse(self.connection, f"select ({value})::{kinds[name]}")
                if query.tables or query.reads_files or query.is_volatile:
                    raise QueryError(f"{value} is not")
                self.connection.execute(query.text).fetchall()

    def _distrusted(self, model: Model) -> Model:
        """Check what the tests hold for a built-in, and drop the hints that only it may give."""
        # The lake writes these columns itself, which would replace any other value.
        for name in map(str.lower, model.names if model.query else ()):
            if name in _STAMP_NAMES and not self._is_handed_on(model, name):
                raise ModelError(
                    f"{model.path}: gridlake uses the name {name}; rename that column, "
                    f"or select a table's {name} as it is"
                )
        column_types.refuse_types(self.connection, model, column_types.NOT_IN_POLARS)
        self._check_defaults(model)
        # A null in a key is for its audit to report, and not for the writer of Parquet.
        return replace(model, in_reading_order=False, optional=False, not_null=())

    def _as_cells(self, model: Model) -> Model:
        """A folder's own cells.sql gives `value` its type. All else is as in any pipeline."""
        if not model.is_a_grid:
            raise ModelError(f"{model.path}: it must have just the columns row, col and value")
        column_types.check_grid_columns(model)
        given = loader.parse_create_table(self.connection, given_file(model.schema, "cells"))
        (*place, text), value = given.columns, model.column("value")
        assert value
        columns = (*place, replace(text, type=value.type, about=value.about or text.about))
        grain = model.grain or given.grain
        return replace(model, columns=columns, key=given.key, grain=grain, in_reading_order=True)

    def _with_remarks_of_inputs(self, model: Model) -> Model:
        """A column that is handed on as it is keeps its comment."""
        inputs = (self.tables[name] for name in model.reads if self.tables[name].optional)
        remarks = {column.name: column.about for table in inputs for column in table.own_columns}
        columns = (
            replace(column, about=column.about or remarks.get(column.name, ""))
            for column in model.columns
        )
        return replace(model, columns=tuple(columns))

    def _qualified(self, model: Model) -> str | None:
        """Its query with the schema before each table, or a temporary table could stand in."""
        schemas = {name.partition(".")[2]: identifier(model.schema) for name in model.reads}
        with loader.as_model_errors(model.path):
            return model.query and parser.with_schemas(self.connection, model.query, schemas)

    def _can_serve_all_runs(self, model: Model, reader: Reader) -> bool:
        """Whether a query that selects `run_id` can answer for a lake's runs, as a view does."""
        if model.loop or model.calls or model.halo or model.is_volatile:
            return False
        if model.name in reader.functions or (model.name == "cells" and model.query):
            return False
        # A view mixes runs unless its query takes care. And a lake has no macros of a user's.
        return self.is_trusted or (model.keeps_runs_apart and not model.macros)

    def add(self, model: Model, reader: Reader, must_be_stored: bool) -> Model:
        """Bind a table. Gives it as the lake has it, with `run_id`, `job` and `input` first."""
        if model.query:
            model = self.bound(model)
        has_run_id = model.sees_stamp and "run_id" in map(str.lower, model.names)
        _check_columns(model, has_run_id)
        is_keyed = model.key or model.name in ("parameters", "summary")
        if self.is_trusted:
            never_null = [name for name in model.key if name not in model.nullable]
            model = replace(model, not_null=(*never_null, *model.not_null), in_key_order=True)
        else:
            model = self._distrusted(model)
        if model.name == "cells" and not (reader.has_a_loader and has_run_id):
            model, is_keyed = self._as_cells(model), True
        own = [column for column in model.columns if column.name.lower() not in _STAMP_NAMES]
        key = ("run_id", *(name for name in model.key if name != "run_id")) if is_keyed else ()
        model = replace(model, columns=(*STAMP, *own), key=key)
        if model.optional:
            model = self._with_remarks_of_inputs(model)
        elif has_run_id and self._can_serve_all_runs(model, reader):
            model = replace(
                model, stored=model.stored or must_be_stored, query=self._qualified(model)
            )
        else:
            model = replace(model, stored=True, is_ordered=False)
            model = replace(model, is_for_one_run=True, keeps_runs_apart=False)
        self.tables[model.full_name] = model
        return model

    def audit(self, model: Model, is_thorough: bool) -> Check:
        sees_stamp = self._prepare(model)
        with loader.as_model_errors(model.path):
            self.connection.sql(str(model.query))
        return replace(loader.as_check(model), sees_stamp=sees_stamp, is_thorough=is_thorough)

    def check_macros(self) -> None:
        """Make them all, so that a mistake shows also in one that no query uses."""
        if self.macros and self.macros.own:
            self._show(self.tables, stamped=True)
            self.macros.create(self.macros.needed_by(self.macros.own))
