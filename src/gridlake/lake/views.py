"""The SQL of each table's view over some runs.

A run either *stored* a table as Parquet files, called *parts*, or has it *computed* by the table's
own query. A view is the union of both kinds of run. It always has the columns of today's
definition, whichever an older run stored. Its first three columns are the *stamp*: `run_id`, `job`
and `input`.

The catalog, a run in the making and a batch all get their views from `Views`. Only `Views` runs
SQL: the functions here return it as text.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from gridlake.base.connection import Connection
from gridlake.base.text import identifier, literal, path_list
from gridlake.lake.records import Stamp
from gridlake.spec.model import STAMP, Column, Model, Pipeline, SqlFile


def _converted(table: Model, column: Column, stored_type: str) -> str:
    """Return SQL that casts a column from its stored type, and fails if a value would change."""
    stored = f"{identifier(column.name)}::{stored_type}"
    converted = f"try_cast({stored}::varchar as {column.type})"
    cause = (
        f"{table.full_name}.{column.name} is now {column.type}, which does not hold the "
        f"{stored_type} of an earlier run; run its input again, or forget it: "
    )
    return (
        f"case when try_cast({converted}::varchar as {stored_type}) is not distinct from {stored} "
        f"then {converted} else error({literal(cause)} || job || ': ' || input) end"
    )


@dataclass(frozen=True)
class RunFiles:
    """The Parquet files of one run, published or not."""

    stamp: Stamp
    parts: Mapping[str, list[str]]  # by table
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # by table; by default, today's
    options: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Model] = field(default_factory=dict)  # as a user's pipeline then had them

    def changed_types(self, table: Model) -> dict[str, str]:
        """Return the stored type of each column whose type has changed since, by today's name."""
        old_table = self.tables.get(table.name)
        if old_table is None or old_table.columns == table.columns:
            return {}
        if table.name not in self.columns:
            return {}
        old_types = {column.name.lower(): column.type for column in old_table.columns}
        return {
            column.name: old_types[column.name.lower()]
            for column in table.columns
            if old_types.get(column.name.lower(), column.type) != column.type
        }

    def _default(self, table: Model, column: Column) -> str | None:
        """Return SQL for a column that the run did not store, or None if it must be computed."""
        if table.name == "parameters" and self.options.get(column.name) is not None:
            return literal(self.options[column.name])  # an option that the run was given
        defaults = dict(table.defaults)
        if column.name in defaults:
            return defaults[column.name]
        return None if table.can_be_computed else "null"

    def selection(self, table: Model) -> str | None:
        """Return the select list that gives today's columns of a table from the run's parts.

        Returns None if the table's query must answer instead, because the run did not store the
        table or a new column has no default.
        """
        if table.name not in self.parts:
            return None
        changed_types = self.changed_types(table)
        if self.columns.get(table.name, table.names) == table.names and not changed_types:
            return table.as_declared
        stored_names = {name.lower() for name in self.columns[table.name]}
        selected = []
        for column in table.columns:
            is_stored = column.name.lower() in stored_names
            value = identifier(column.name) if is_stored else self._default(table, column)
            if value is None:
                return None
            if column.name in changed_types:
                value = _converted(table, column, changed_types[column.name])
            selected.append(f"({value})::{column.type} as {identifier(column.name)}")
        return ", ".join(selected)

    def holds(self, table: Model) -> bool:
        """Whether the run's parts are the table as it is today, with no cast or default needed."""
        return self.selection(table) == "*"


def read_parquet(parts: list[str]) -> str:
    """Return the call of DuckDB's table function that reads some Parquet files as they are."""
    return f"read_parquet({path_list(parts)}, hive_partitioning = false)"


def over_parts(table: Model, parts: list[str], selection: str | None = None) -> str:
    """Return a query for a table's rows in some Parquet files, by default with all its columns."""
    columns = selection or table.as_declared
    return f"select {columns} from {read_parquet(parts)}"


def in_order(table: Model, query: str) -> str:
    """Return the query sorted by the table's key, if the table's file orders its rows.

    A join or a union would otherwise lose that order.
    """
    if table.is_ordered and table.key:
        return f"{query}\norder by {', '.join(map(identifier, table.key))}"
    return query


def create(table: SqlFile, query: str, bind: bool = True) -> str:
    """Return a statement that creates or replaces a table's view.

    With `bind`, DuckDB checks the query at once, which takes most of the statement's time.
    """
    options = "" if bind else "with (defer_binding) "
    # On one line, so that the line numbers in an error are those of the file.
    return f"create or replace view {table.sql_name} {options}as {query}\n"


def _query_macro(table: SqlFile) -> str:
    return f"internal.{identifier(f'query_of_{table.schema}.{table.name}')}()"


def create_indirect(table: SqlFile) -> str:
    """Return a statement that creates a view of whichever query `set_query` has given last."""
    return create(table, f"from query({_query_macro(table)})")


def set_query(table: SqlFile, query: str) -> str:
    """Return a statement that changes the query of a view from `create_indirect`.

    The view keeps its columns and its comments. The query is kept as text, so DuckDB parses it only
    when the view is read.
    """
    return f"create or replace macro {_query_macro(table)} as {literal(query)}"


def comments(table: Model) -> Iterator[str]:
    """Yield the statements that comment a table's view with its grain, and its columns."""
    if table.grain:
        yield f"comment on view {table.sql_name} is {literal(table.grain)}"
    for column in table.columns:
        if column.about:
            name = f"{table.sql_name}.{identifier(column.name)}"
            yield f"comment on column {name} is {literal(column.about)}"


def set_fingerprint(fingerprint: str) -> str:
    """Return a statement that records what a catalog, or its template, was made from."""
    return f"create or replace view internal.built as select {literal(fingerprint)}"


def failing(table: SqlFile, message: str) -> str:
    """Return a statement that creates a view of a broken table, which fails with a message."""
    return create(table, f"select null as broken where error({literal(message)})")


def _stamped(table: Model, rows: str, stamp: Sequence[str]) -> str:
    """Return a query that puts the stamp, given as three SQL expressions, before some rows.

    The SQL files leave out two of its columns, `job` and `input`.
    """
    stamp_columns = [f"{value} as {name}" for name, value in zip(Stamp._fields, stamp, strict=True)]
    own_columns = [f"own.{identifier(column.name)}" for column in table.own_columns]
    return f"select {', '.join([*stamp_columns, *own_columns])}\nfrom ({rows}\n) as own"


def _same_key(table: Model) -> str:
    """Return the condition that the rows `new` and `old` of a table have the same key."""
    conditions = []
    for column in table.key:
        name = identifier(column)
        if column in table.nullable:
            conditions.append(f"coalesce(new.{name}, '') = coalesce(old.{name}, '')")
        else:
            conditions.append(f"new.{name} = old.{name}")
    return " and ".join(conditions)


@dataclass
class Views:
    """Makes a connection show a pipeline's tables with the rows of some runs."""

    connection: Connection
    pipeline: Pipeline
    runs: Sequence[RunFiles]
    alone: bool = False  # for one run: its id is a constant, and so costs nothing to join or sort
    in_catalog: bool = False  # its template has the views, and a built-in's macros
    stamped: bool = True  # else the tables of one run show only their own columns
    only: Mapping[str, str] = field(default_factory=dict)  # by table: a condition on its rows
    _views_made: set[str] = field(default_factory=set)
    _macros_made: list[str] = field(default_factory=list)
    _has_lookups: bool = False

    def _lookup_by_run(self, values: Sequence[str | int], sql_type: str) -> str:
        """Return SQL that picks the value for a row's `run_id`, from one value for each run.

        DuckDB pushes a comparison with it to every scan in a view, as it does with `run_id`. A join
        to `current_runs`, or a list of ids, would reach only one side of the view's own joins.
        """
        position = f"enum_code(try_cast(run_id as internal.{self.pipeline.name}_runs))"
        listed = literal(json.dumps(values, ensure_ascii=False))
        return f"""from_json({listed}, '["{sql_type}"]')[{position}]"""

    def _lookup_statements(self) -> Iterator[str]:
        """Yield the statements that define a run's job and its input as macros of its id."""
        self._has_lookups = True
        # DuckDB moves no filter that could fail, as arithmetic could. So the enum has a dummy
        # first value, and its codes then count from 1, as the positions in a list do.
        ids = literal(" ".join(["-", *(run.stamp.run_id for run in self.runs)]))
        values = f"select unnest(string_split({ids}, ' '))"
        yield f"create or replace type internal.{self.pipeline.name}_runs as enum ({values})"
        for name in ("job", "input"):
            lookup = self._lookup_by_run([getattr(run.stamp, name) for run in self.runs], "varchar")
            yield f"create or replace macro {self._lookup_macro(name)} as {lookup}"

    def _lookup_macro(self, column: str) -> str:
        """Return the call of the macro that gives a row's `job` or `input`."""
        return f"internal.{self.pipeline.name}_{column}(run_id)"

    def _computed_rows(self, table: Model, must_compute: list[bool]) -> str:
        """Return the table's own query, for the runs that `must_compute` marks."""
        assert table.query
        if self.alone:
            return table.query
        stamp = ["run_id", self._lookup_macro("job"), self._lookup_macro("input")]
        rows = _stamped(table, table.query, stamp)
        if all(must_compute):
            return rows
        flags = [int(flag) for flag in must_compute]
        return f"{rows}\nwhere {self._lookup_by_run(flags, 'integer')} = 1"

    def _macro_statements(self, names: Iterable[str]) -> Iterator[str]:
        """Yield the statements that make those of the pipeline's macros that are not yet made."""
        if self.in_catalog and self.pipeline.is_builtin:
            return
        for name in names:
            if name not in self._macros_made:
                self._macros_made.append(name)
                yield self.pipeline.macros[name]

    def drop_macros(self) -> None:
        """Drop the pipeline's macros that were made here, before the connection is reused.

        A macro may have the name of one of DuckDB's own.
        """
        schema = identifier(self.pipeline.name)
        for name in self._macros_made:
            for kind in ("macro", "macro table"):
                self.connection.execute(f"drop {kind} if exists {schema}.{identifier(name)}")

    def _with_stored_values(self, table: Model, computed: str) -> str:
        """Return the `computed` query, with the stored values wherever a run has them.

        A run that stored the table with fewer columns has it computed anew. The columns that it
        did store must keep their values, to the last digit.
        """
        runs = [run for run in self.runs if table.name in run.parts and not run.selection(table)]
        if not runs:
            return computed
        stored_columns = tuple(
            column
            for column in table.columns
            if all(column.name in run.columns[table.name] for run in runs)
        )
        value_names = [
            identifier(column.name)
            for column in stored_columns
            if column not in STAMP and column.name not in table.key
        ]
        if not value_names or not table.key:
            return computed
        stored_table = replace(table, columns=stored_columns)
        selects = []
        for _, with_same_columns in groupby(runs, lambda run: run.columns[table.name]):
            parts = [part for run in with_same_columns for part in run.parts[table.name]]
            selects.append(over_parts(stored_table, parts))
        stored = " union all by name ".join(selects)
        replacements = [
            f"case when old.run_id is null then new.{name} else old.{name} end as {name}"
            for name in value_names
        ]
        return (
            f"select new.* replace ({', '.join(replacements)}) from ({computed}\n) as new "
            f"left join ({stored}) as old on {_same_key(table)}"
        )

    def _stored_rows(self, table: Model) -> tuple[list[str], list[bool]]:
        """Return queries for a table's stored rows, and for each run whether it must compute it."""
        by_selection: dict[str, list[str]] = {}
        must_compute = []
        for run in self.runs:
            selection = run.selection(table)
            must_compute.append(selection is None)
            if selection is not None:
                by_selection.setdefault(selection, []).extend(run.parts[table.name])
        selects = [over_parts(table, parts, selection) for selection, parts in by_selection.items()]
        return selects, must_compute

    def _view_query(self, table: Model, selects: list[str]) -> str:
        """Return the union of some queries, filtered, stamped and sorted as the view needs."""
        query = "\nunion all\n".join(selects) or table.no_rows()
        if table.name in self.only:
            query = f"from ({query}\n) where {self.only[table.name]}"
        if not self.stamped or table.name in self.pipeline.called:
            return f"select * exclude ({', '.join(Stamp._fields)}) from ({query}\n)"
        if self.alone:
            run_id, job, input = map(literal, self.runs[0].stamp)
            return _stamped(table, query, [f"{run_id}::enum({run_id})", job, input])
        return in_order(table, query)

    def _view_statements(self, table: Model) -> Iterator[str]:
        """Yield the statements that make a table's view, after all that it needs. Only once."""
        if table.full_name in self._views_made:
            return
        self._views_made.add(table.full_name)
        selects, must_compute = self._stored_rows(table)
        if table.can_be_computed and any(must_compute):
            if not self.alone and not self._has_lookups:
                yield from self._lookup_statements()
            for name in table.reads:
                yield from self._view_statements(self.pipeline.table(name))
            yield from self._macro_statements(table.macros)
            computed = self._computed_rows(table, must_compute)
            selects.append(self._with_stored_values(table, computed))
        query = self._view_query(table, selects)
        yield set_query(table, query) if self.in_catalog else create(table, query, bind=False)

    def provide(self, names: Iterable[str], macros: Iterable[str] = ()) -> None:
        """Make the views of some tables and of all that those read, and then some macros."""
        statements: list[str] = []
        for name in names:
            statements += self._view_statements(self.pipeline.table(name))
        statements += self._macro_statements(macros)
        if statements:
            self.connection.execute(";".join(statements))
