"""Finding a query's calls of other pipelines, as in `from regions.regions(forest)`.

The pipeline that is called is the callee. Each call is replaced by the name of a table, which the
callee's steps will have written by the time that the query runs. engine/calls.py takes those steps.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from gridlake.base import parser, syntax
from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError, QueryError, unknown
from gridlake.base.syntax import Node
from gridlake.spec import column_types, loader
from gridlake.spec.model import Call, Model, Pipeline, SqlFile, as_called

_DUCKDB_SCHEMAS = ("", "main", "system")


def _bare_name(argument: Node) -> str | None:
    """Return the name in lower case, if an argument is just a name with nothing before it."""
    if argument["type"] == "COLUMN_REF" and len(argument["column_names"]) == 1:
        return str(argument["column_names"][0]).lower()
    return None


def _as_config_value(value: Any) -> Any:
    """Return a constant as a config would give it: a number, a boolean, text or a collection."""
    if isinstance(value, list | tuple):
        return [_as_config_value(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_config_value(item) for key, item in value.items()}
    return value if isinstance(value, int | float | Decimal | None) else str(value)


def _identity(call: Call) -> str:
    """Return a call's callee and arguments. They are text, because to Python 1 is 1.0 and True."""
    arguments: list[Mapping[str, Any]] = [call.constants, call.options, call.inputs]
    return repr([call.callee.name, call.grid, *(sorted(kind.items()) for kind in arguments)])


@dataclass
class Calls:
    """Collects the calls of one folder, as its queries are read.

    In its methods, `ctes` has the names of the CTEs that a call can see, and `what` is how a
    message names an argument.
    """

    connection: Connection
    schema: str
    find_callee: Callable[[str], Pipeline]  # by name. Raises QueryError if there is none
    macros: Collection[str]  # the folder's own, which are no calls
    tables: Collection[str] = ()  # the folder's, by their short names
    options: Collection[str] = ()  # the folder's
    by_name: dict[str, Call] = field(default_factory=dict)
    called: dict[str, Model] = field(default_factory=dict)  # by their full names in the caller

    def _table_argument(self, argument: Node, ctes: Collection[str], what: str) -> str:
        """Return the short name of the folder's table that an argument names."""
        name = _bare_name(argument)
        if argument["type"] == "COLUMN_REF" and argument["column_names"][:-1] == [self.schema]:
            name = argument["column_names"][-1].lower()
            ctes = ()  # a name with a schema is never that of a CTE
        if name is None:
            raise QueryError(f"{what} must be the name of one of the folder's tables")
        if name in ctes:
            raise QueryError(f"{what} is {name}, which is a CTE; move its query to {name}.sql")
        if name not in self.tables:
            raise QueryError(f"{what}: {unknown('table', name, list(self.tables))}")
        return name

    def _constant_argument(self, argument: Node, what: str) -> Any:
        """Return the value of an argument that must be a constant."""
        expression = syntax.expression_as_sql(self.connection, {**argument, "alias": ""})
        text = f"select {expression}"
        query = parser.parse(self.connection, text)
        has_names = any(node["type"] == "COLUMN_REF" for node, _ in syntax.nodes(argument))
        if has_names or query.tables or query.reads_files or query.is_volatile:
            raise QueryError(f"{what} must be a constant, or the name of an option")
        [(value,)] = self.connection.execute(text).fetchall()
        return _as_config_value(value)

    def _parse_call(self, file: SqlFile, function: Node, ctes: Collection[str]) -> Call:
        """Return the call that a function stands for, as yet with none of the callee's tables."""
        callee = self.find_callee(function["schema"].lower())
        shown = syntax.function_name(function)
        if callee.reads_lines or not callee.tables["cells"].is_a_grid:
            what = "`lines`" if callee.reads_lines else "more than a grid"
            raise QueryError(f"{callee.name} cannot be called, because it reads {what}")
        arguments = function["arguments"]
        named = arguments[1:]
        if not arguments or arguments[0]["name"] or not all(argument["name"] for argument in named):
            raise QueryError(f"{shown} takes a table, and then only arguments such as name := 1")
        grid = self._table_argument(
            arguments[0]["expression"], ctes, f"the first argument of {shown}"
        )
        constants, options, inputs = self._named_arguments(named, callee, ctes, shown)
        for name, is_needed in callee.inputs.items():
            if is_needed and name not in inputs:
                raise QueryError(f"{shown} needs the input {name}; give it as {name} := TABLE")
        name = f"{callee.name}({grid})"
        return Call(name, file.path, callee, grid, constants, options, inputs, tables={})

    def _named_arguments(
        self, arguments: list[Node], callee: Pipeline, ctes: Collection[str], shown: str
    ) -> tuple[dict[str, Any], dict[str, str], dict[str, str]]:
        """Sort the `name := value` arguments into a `Call`'s constants, options and inputs."""
        callers_options = {name.lower(): name for name in self.options}
        constants: dict[str, Any] = {}
        options: dict[str, str] = {}
        inputs: dict[str, str] = {}
        for argument in arguments:
            key = argument["name"].lower()
            value = argument["expression"]
            what = f"the argument {key} of {shown}"
            if key in (*constants, *options, *inputs):
                raise QueryError(f"{what} is given twice")
            name = _bare_name(value)
            if key in callee.inputs:
                inputs[key] = self._table_argument(value, ctes, what)
            elif name is None:
                constants[key] = self._constant_argument(value, what)
            elif name in callers_options:
                options[key] = callers_options[name]
            else:
                raise QueryError(f"{what}: {unknown('option', name, list(self.options))}")
        return constants, options, inputs

    def _shared(self, call: Call) -> Call:
        """Return an earlier call with the same arguments, or else this one under a free name."""
        for earlier in self.by_name.values():
            if _identity(earlier) == _identity(call):
                return earlier
        if call.name in self.by_name:
            return replace(call, name=f"{call.name} {len(self.by_name) + 1}")
        return call

    def _replace_by_table(self, file: SqlFile, node: Node, ctes: Collection[str]) -> Call:
        """Record the call at a node of a syntax tree, and make that the node of a table."""
        function = node["function"]
        call = self._shared(self._parse_call(file, function, ctes))
        table = function["function_name"]
        if table.lower() not in call.callee.tables:
            cause = unknown("table", table, list(call.callee.tables))
            raise QueryError(f"{call.callee.name}: {cause}")
        if node["with_ordinality"] != "WITHOUT_ORDINALITY":
            raise QueryError("the rows of a call have no order, so it takes no `with ordinality`")
        name = f"{table.lower()} of {call.name}"
        self.by_name[call.name] = replace(call, tables={**call.tables, name: table.lower()})
        called = as_called(call.callee.tables[table.lower()], self.schema, name)
        self.called[called.full_name] = called

        [statement] = syntax.statements(self.connection, f"from {called.sql_name}")
        as_written = {key: node[key] for key in ("sample", "column_name_alias")}
        as_written["alias"] = node["alias"] or table
        node.clear()
        node.update(statement["node"]["from_table"] | as_written)
        return call

    def _is_a_call(self, node: Node) -> bool:
        if node["type"] != "TABLE_FUNCTION":
            return False
        function = node["function"]
        is_a_macro = syntax.function_name(function) in self.macros
        return function["schema"].lower() not in _DUCKDB_SCHEMAS and not is_a_macro

    def replace_in(self, file: SqlFile) -> tuple[str, set[str]]:
        """Record a file's calls, and return its query with a table in place of each.

        The second result has the full names of the folder's tables that those calls read.
        """
        with loader.as_model_errors(file.path):
            query = parser.parse(self.connection, file.text, macros=self.macros)
            for table in query.tables:
                schema, dot, _ = table.partition(".")
                if dot and schema != self.schema:
                    hint = f"to call another pipeline, give it a grid, as in {table}(cells)"
                    raise QueryError(f"unknown table {table!r}; {hint}")
            if not query.macro_schemas:
                return query.text, set()
            [statement] = syntax.statements(self.connection, query.text)
            syntax.keep_column_names(self.connection, statement)
            call_nodes = [
                (node, ctes) for node, ctes in syntax.nodes(statement) if self._is_a_call(node)
            ]
            calls = [self._replace_by_table(file, node, ctes) for node, ctes in call_nodes]
            text = syntax.as_sql(self.connection, statement)
        tables = {table for call in calls for table in (call.grid, *call.inputs.values())}
        return text, {f"{self.schema}.{table}" for table in ("parameters", *tables)}


def check_arguments(pipeline: Pipeline) -> None:
    """Raise ModelError for a call that is given a table without the columns that it needs."""
    for call in pipeline.calls.values():
        for parameter, argument in {"cells": call.grid, **call.inputs}.items():
            wanted = call.callee.tables[parameter]
            given = pipeline.tables[argument]
            if not wanted.is_a_grid_or_mask:
                continue  # it is matched by its header, as a file would be
            for name in (column.name.lower() for column in wanted.own_columns):
                if given.column(name) is None:
                    raise ModelError(
                        f"{call.path}: {call.name} needs a column {name}, which {given.path} lacks"
                    )
            column_types.check_grid_columns(given)
