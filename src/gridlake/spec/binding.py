"""Binding a folder's queries, which gives their columns and shows their mistakes.

To bind a query is to have DuckDB plan it without running it. Each table that it reads is an empty
view for that.

The stamp is the columns `run_id`, `job` and `input`. A trusted pipeline is a built-in: its tests
stand for what is checked here in a user's folder, and it may give hints that a user's may not.
"""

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
    """Raise ModelError for a column whose name is taken, or for one that is needed and missing."""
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


def _as_trusted(model: Model) -> Model:
    """Return a built-in's table with the hints that follow from its key."""
    never_null = [name for name in model.key if name not in model.nullable]
    return replace(model, not_null=(*never_null, *model.not_null), in_key_order=True)


def _with_stamp(model: Model) -> Model:
    """Return a table with the stamp before its columns, and `run_id` before any key."""
    columns = [column for column in model.columns if column.name.lower() not in _STAMP_NAMES]
    key: tuple[str, ...] = ()
    if model.key or model.name in ("parameters", "summary"):  # those have one row for each run
        key = ("run_id", *(name for name in model.key if name != "run_id"))
    return replace(model, columns=(*STAMP, *columns), key=key)


def _for_one_run(model: Model) -> Model:
    """Return a table as one that each run computes by itself, and stores."""
    return replace(
        model, stored=True, is_ordered=False, is_for_one_run=True, keeps_runs_apart=False
    )


@dataclass
class Binder:
    """Binds the tables of one schema, each after those that it reads, and then its audits."""

    connection: Connection
    is_trusted: bool
    tables: dict[str, Model]  # those that are bound, by their full names
    macros: Macros | None = None

    def _create_view(self, table: Model, rows: str) -> None:
        self.connection.execute(f"create or replace view {table.sql_name} as {rows}")

    def _create_empty_views(self, names: Iterable[str], stamped: bool) -> None:
        for name in names:
            table = self.tables[name]
            self._create_view(table, table.no_rows(stamped))

    def _create_dependencies(self, model: Model) -> bool:
        """Create the views and macros that a query needs. Return whether the views have the stamp.

        They lack it for a query that knows nothing of runs, whose `select *` would else take it.
        """
        texts = [model.text, *(step.query or "" for step in loops.flattened(model.loop))]
        if self.macros:
            texts += [self.macros.by_name[name].statement for name in model.macros]
        reads_a_view = any(not self.tables[name].stored for name in model.reads)
        sees_stamp = self.is_trusted or reads_a_view or any(map(names_the_run, texts))
        self._create_empty_views(model.reads, sees_stamp)
        self._create_empty_views(model.calls, stamped=False)
        if self.macros:
            self.macros.create(model.macros)
        return sees_stamp

    def _with_columns(self, model: Model) -> Model:
        """Bind a query and its loop against the views as they are now."""
        loops.bind(self.connection, model.loop)
        model = loader.bind(self.connection, model, f"({model.query}\n)")
        loops.drop_working_tables(self.connection, model.loop)
        return model

    def _is_passed_through(self, model: Model, name: str) -> bool:
        """Whether a query's column `run_id`, `job` or `input` is that of a table that it reads.

        To trace it, the views give that column a type that nothing else has.
        """
        marker = "ENUM('handed on')"
        for full_name in model.reads:
            table = self.tables[full_name]
            rows = f"select * replace (null::{marker} as {name}) from ({table.no_rows()})"
            self._create_view(table, rows)
        try:
            columns = self._with_columns(model).columns
        except ModelError:  # it computes with the column, as in `input[1:3]`
            return False
        return any((column.name.lower(), column.type) == (name, marker) for column in columns)

    def reads_the_size(self, model: Model) -> bool:
        """Whether a query needs `height` or `width` of `parameters`, or hands them on."""
        names = self.bind_query(model).names
        parameters = self.tables[f"{model.schema}.parameters"]
        sees_stamp = self._create_dependencies(model)
        rows = f"select * exclude (height, width) from ({parameters.no_rows(sees_stamp)})"
        self._create_view(parameters, rows)
        try:
            return self._with_columns(model).names != names
        except ModelError:
            return True

    def bind_query(self, model: Model) -> Model:
        """Return the model of a query with its columns, just as the query gives them."""
        sees_stamp = self._create_dependencies(model)
        return replace(self._with_columns(model), sees_stamp=sees_stamp)

    def _check_defaults(self, model: Model) -> None:
        """Raise ModelError for a `-- default` that is no constant of its column's type.

        They go into the lake's views, where a bad one would spoil them all.
        """
        kinds = {column.name: column.type for column in model.columns}
        for name, value in model.defaults:
            with loader.as_model_errors(f"{model.path}: the default of {name} must be a constant"):
                query = parser.parse(self.connection, f"select ({value})::{kinds[name]}")
                if query.tables or query.reads_files or query.is_volatile:
                    raise QueryError(f"{value} is not")
                self.connection.execute(query.text).fetchall()

    def _check_stamp_is_passed_through(self, model: Model) -> None:
        """Raise ModelError if a query puts values of its own in a column of the stamp.

        The lake writes these columns itself, which would replace any other value.
        """
        for name in map(str.lower, model.names):
            if name in _STAMP_NAMES and not self._is_passed_through(model, name):
                raise ModelError(
                    f"{model.path}: gridlake uses the name {name}; rename that column, "
                    f"or select a table's {name} as it is"
                )

    def _as_untrusted(self, model: Model) -> Model:
        """Check a user's table as the tests do a built-in's, and drop the hints of built-ins."""
        if model.query:
            self._check_stamp_is_passed_through(model)
        column_types.refuse_types(self.connection, model, column_types.NOT_IN_POLARS)
        self._check_defaults(model)
        # A null in a key is for its audit to report, and not for the writer of Parquet.
        return replace(model, in_reading_order=False, optional=False, not_null=())

    def _as_cells(self, model: Model) -> Model:
        """Return a table as `cells`: the given columns and key, with its own type of `value`."""
        if not model.is_a_grid:
            raise ModelError(f"{model.path}: it must have just the columns row, col and value")
        column_types.check_grid_columns(model)
        given = loader.parse_create_table(self.connection, given_file(model.schema, "cells"))
        *other_columns, given_value = given.columns
        value = model.column("value")
        assert value
        about = value.about or given_value.about
        columns = (*other_columns, replace(given_value, type=value.type, about=about))
        grain = model.grain or given.grain
        return replace(model, columns=columns, key=given.key, grain=grain, in_reading_order=True)

    def _with_inherited_comments(self, model: Model) -> Model:
        """Give a column with no comment that of its namesake in an optional table that it reads."""
        sources = (self.tables[name] for name in model.reads if self.tables[name].optional)
        comments = {column.name: column.about for table in sources for column in table.own_columns}
        columns = (
            replace(column, about=column.about or comments.get(column.name, ""))
            for column in model.columns
        )
        return replace(model, columns=tuple(columns))

    def _qualified_query(self, model: Model) -> str | None:
        """Return its query with the schema before each table, or a temporary one could stand in."""
        if not model.query:
            return model.query
        schemas = {name.partition(".")[2]: identifier(model.schema) for name in model.reads}
        with loader.as_model_errors(model.path):
            return parser.with_schemas(self.connection, model.query, schemas)

    def _can_serve_all_runs(self, model: Model, reader: Reader) -> bool:
        """Whether a query that selects `run_id` can answer for a lake's runs, as a view does."""
        if model.loop or model.calls or model.halo or model.is_volatile:
            return False
        if model.name in reader.functions or (model.name == "cells" and model.query):
            return False
        # A view mixes runs unless its query takes care. And a lake has no macros of a user's.
        return self.is_trusted or (model.keeps_runs_apart and not model.macros)

    def add_table(self, model: Model, reader: Reader, must_be_stored: bool) -> Model:
        """Bind and check a table, and return it as the lake has it. Later queries can read it."""
        if model.query:
            model = self.bind_query(model)
        has_run_id = model.sees_stamp and "run_id" in map(str.lower, model.names)
        _check_columns(model, has_run_id)
        model = _as_trusted(model) if self.is_trusted else self._as_untrusted(model)
        is_declared_in_full = reader.has_a_loader and has_run_id
        if model.name == "cells" and not is_declared_in_full:
            model = self._as_cells(model)
        model = _with_stamp(model)
        if model.optional:
            model = self._with_inherited_comments(model)
        elif has_run_id and self._can_serve_all_runs(model, reader):
            stored = model.stored or must_be_stored
            model = replace(model, stored=stored, query=self._qualified_query(model))
        else:
            model = _for_one_run(model)
        self.tables[model.full_name] = model
        return model

    def bind_audit(self, model: Model, is_thorough: bool) -> Check:
        """Bind an audit's query, and return it as a check."""
        sees_stamp = self._create_dependencies(model)
        with loader.as_model_errors(model.path):
            self.connection.sql(str(model.query))
        return replace(loader.as_check(model), sees_stamp=sees_stamp, is_thorough=is_thorough)

    def check_macros(self) -> None:
        """Create all the folder's macros, so that a mistake shows even in one that is unused."""
        if self.macros and self.macros.declared:
            self._create_empty_views(self.tables, stamped=True)
            self.macros.create(self.macros.needed_by(self.macros.declared))
