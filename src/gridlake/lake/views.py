"""The view of each table over some runs: their stored parts, the table's own SQL, or some of each.

The catalog, a run in the making and a batch all get their views from `Views`.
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
    """SQL for a column that was stored as another type. It fails where a value would change."""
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
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # else a table has today's
    options: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Model] = field(default_factory=dict)  # as a user's pipeline then had them

    def other_types(self, table: Model) -> dict[str, str]:
        """By the name that it has today, the type of each column that was stored as another."""
        then = self.tables.get(table.name)
        if then is None or then.columns == table.columns or table.name not in self.columns:
            return {}
        types = {column.name.lower(): column.type for column in then.columns}
        return {
            column.name: types[column.name.lower()]
            for column in table.columns
            if types.get(column.name.lower(), column.type) != column.type
        }

    def _default(self, table: Model, column: Column) -> str | None:
        if table.name == "parameters" and self.options.get(column.name) is not None:
            return literal(self.options[column.name])  # an option that the run was given
        return dict(table.defaults).get(column.name, None if table.can_be_computed else "null")

    def selection(self, table: Model) -> str | None:
        """What to select from the run's parts for the columns that the table has today.

        None if the table's query must answer instead, because the run did not store the table
        or a new column has no default.
        """
        if table.name not in self.parts:
            return None
        other_types = self.other_types(table)
        if self.columns.get(table.name, table.names) == table.names and not other_types:
            return table.as_declared
        had, selected = {name.lower() for name in self.columns[table.name]}, []
        for column in table.columns:
            is_stored = column.name.lower() in had
            value = identifier(column.name) if is_stored else self._default(table, column)
            if value is None:
                return None
            if column.name in other_types:
                value = _converted(table, column, other_types[column.name])
            selected.append(f"({value})::{column.type} as {identifier(column.name)}")
        return ", ".join(selected)

    def holds(self, table: Model) -> bool:
        """Whether the parts can be read as they are, with no help from SQL."""
        return self.selection(table) == "*"


def over_parts(table: Model, parts: list[str], selection: str | None = None) -> str:
    """A query for the rows of some Parquet files."""
    columns = selection or table.as_declared
    return f"select {columns} from read_parquet({path_list(parts)}, hive_partitioning = false)"


def in_order(table: Model, query: str) -> str:
    """A join or a union would lose the order that a table's file gives its rows."""
    if table.is_ordered and table.key:
        return f"{query}\norder by {', '.join(map(identifier, table.key))}"
    return query


def create(table: SqlFile, query: str, bind: bool = True) -> str:
    """Binding checks the query, and takes most of the time."""
    options = "" if bind else "with (defer_binding) "
    # On one line, so that the line numbers in an error are those of the file.
    return f"create or replace view {table.sql_name} {options}as {query}\n"


def _query_macro(table: SqlFile) -> str:
    return f"internal.{identifier(f'query_of_{table.schema}.{table.name}')}()"


def create_indirect(table: SqlFile) -> str:
    """A view that runs whichever query `set_query` has given it last."""
    return create(table, f"from query({_query_macro(table)})")


def set_query(table: SqlFile, query: str) -> str:
    """Change the rows of a view from `create_indirect`, but not its columns or its comments.

    The query is kept as text, so DuckDB parses it only when the view is read.
    """
    return f"create or replace macro {_query_macro(table)} as {literal(query)}"


def comments(table: Model) -> Iterator[str]:
    """Statements that give a table's view its grain, and its columns their comments."""
    if table.grain:
        yield f"comment on view {table.sql_name} is {literal(table.grain)}"
    for column in table.columns:
        if column.about:
            name = f"{table.sql_name}.{identifier(column.name)}"
            yield f"comment on column {name} is {literal(column.about)}"


def set_fingerprint(fingerprint: str) -> str:
    """A view that says what a catalog, or its template, was made from."""
    return f"create or replace view internal.built as select {literal(fingerprint)}"


def failing(table: SqlFile, message: str) -> str:
    """A view that gives an error, so that a query of a broken table says what is wrong."""
    return create(table, f"select null as broken where error({literal(message)})")


def _stamped(table: Model, rows: str, stamp: Sequence[str]) -> str:
    """Some rows with the stamp's three columns, two of which the SQL files leave out."""
    first = [f"{value} as {name}" for name, value in zip(Stamp._fields, stamp, strict=True)]
    own = [f"own.{identifier(column.name)}" for column in table.own_columns]
    return f"select {', '.join([*first, *own])}\nfrom ({rows}\n) as own"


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
    _made: set[str] = field(default_factory=set)
    _macros_made: list[str] = field(default_factory=list)
    _has_lookups: bool = False

    def _by_run(self, values: Sequence[str | int], kind: str) -> str:
        """An expression that looks up a value for `run_id`, in the order of the runs.

        DuckDB takes a comparison with it to every scan in a view, as it does with `run_id`. A join
        to `current_runs`, or a list of ids, would reach only one side of the view's own joins.
        """
        place = f"enum_code(try_cast(run_id as internal.{self.pipeline.name}_runs))"
        listed = literal(json.dumps(values, ensure_ascii=False))
        return f"""from_json({listed}, '["{kind}"]')[{place}]"""

    def _lookups(self) -> Iterator[str]:
        """Statements that define a run's job and its input as functions of its id."""
        self._has_lookups = True
        # DuckDB moves no filter that could fail, as arithmetic could. So the enum has a dummy
        # first value, and its codes then count from 1, as the places of a list do.
        ids = literal(" ".join(["-", *(run.stamp.run_id for run in self.runs)]))
        values = f"select unnest(string_split({ids}, ' '))"
        yield f"create or replace type internal.{self.pipeline.name}_runs as enum ({values})"
        for name in ("job", "input"):
            lookup = self._by_run([getattr(run.stamp, name) for run in self.runs], "varchar")
            macro = f"internal.{self.pipeline.name}_{name}(run_id)"
            yield f"create or replace macro {macro} as {lookup}"

    def _computed(self, table: Model, lacking: list[int]) -> str:
        """The table's own query, for the runs that `lacking` marks with 1."""
        assert table.query
        if self.alone:
            return table.query
        job, input = (f"internal.{self.pipeline.name}_{name}(run_id)" for name in ("job", "input"))
        rows = _stamped(table, table.query, ["run_id", job, input])
        return rows if all(lacking) else f"{rows}\nwhere {self._by_run(lacking, 'integer')} = 1"

    def _macros(self, names: Iterable[str]) -> Iterator[str]:
        if self.in_catalog and self.pipeline.is_builtin:
            return
        for name in names:
            if name not in self._macros_made:
                self._macros_made.append(name)
                yield self.pipeline.macros[name]

    def drop_macros(self) -> None:
        """Before a connection is lent again. A macro may have the name of one of DuckDB's own."""
        schema = identifier(self.pipeline.name)
        for name in self._macros_made:
            for kind in ("macro", "macro table"):
                self.connection.execute(f"drop {kind} if exists {schema}.{identifier(name)}")

    def _as_stored(self, table: Model, computed: str) -> str:
        """Where a run has stored fewer columns, those keep their values, to the last digit."""
        runs = [run for run in self.runs if table.name in run.parts and not run.selection(table)]
        had = tuple(
            column
            for column in (table.columns if runs else ())
            if all(column.name in run.columns[table.name] for run in runs)
        )
        values = [each for each in had if each not in STAMP and each.name not in table.key]
        if not values or not table.key:
            return computed
        stored = " union all by name ".join(
            over_parts(
                replace(table, columns=had),
                [part for run in alike for part in run.parts[table.name]],
            )
            for _, alike in groupby(runs, lambda run: run.columns[table.name])
        )
        same = [
            f"coalesce(new.{name}, '') = coalesce(old.{name}, '')"
            if key in table.nullable
            else f"new.{name} = old.{name}"
            for key, name in zip(table.key, map(identifier, table.key), strict=True)
        ]
        kept = [
            f"case when old.run_id is null then new.{name} else old.{name} end as {name}"
            for name in (identifier(each.name) for each in values)
        ]
        return (
            f"select new.* replace ({', '.join(kept)}) from ({computed}\n) as new "
            f"left join ({stored}) as old on {' and '.join(same)}"
        )

    def _statements(self, table: Model) -> Iterator[str]:
        if table.full_name in self._made:
            return
        self._made.add(table.full_name)
        parts: dict[str, list[str]] = {}  # by what is selected from them
        lacking = []
        for run in self.runs:
            selection = run.selection(table)
            lacking.append(int(selection is None))
            if selection is not None:
                parts.setdefault(selection, []).extend(run.parts[table.name])
        selects = [over_parts(table, parts[selection], selection) for selection in parts]
        if table.can_be_computed and any(lacking):
            if not self.alone and not self._has_lookups:
                yield from self._lookups()
            for name in table.reads:
                yield from self._statements(self.pipeline.table(name))
            yield from self._macros(table.macros)
            selects.append(self._as_stored(table, self._computed(table, lacking)))

        query = "\nunion all\n".join(selects) or table.no_rows()
        if table.name in self.only:
            query = f"from ({query}\n) where {self.only[table.name]}"
        if not self.stamped or table.name in self.pipeline.called:
            query = f"select * exclude ({', '.join(Stamp._fields)}) from ({query}\n)"
        elif self.alone:
            run_id, job, input = map(literal, self.runs[0].stamp)
            query = _stamped(table, query, [f"{run_id}::enum({run_id})", job, input])
        else:
            query = in_order(table, query)
        yield set_query(table, query) if self.in_catalog else create(table, query, bind=False)

    def provide(self, names: Iterable[str], macros: Iterable[str] = ()) -> None:
        """Make the views of some tables and of all that those read, and then some macros."""
        statements = [
            statement for name in names for statement in self._statements(self.pipeline.table(name))
        ]
        statements += self._macros(macros)
        if statements:
            self.connection.execute(";".join(statements))
