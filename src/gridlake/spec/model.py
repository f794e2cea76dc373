"""The records that describe tables, checks and pipelines. Lakes keep them as JSON.

model     one SQL file that defines one table: a query, or a `create table` that a step fills
pipeline  a folder of models, with its audits and options
grain     what one row of a table stands for, in words
stamp     the columns `run_id`, `job` and `input`, with which every table of a pipeline starts
stored    written to Parquet files, which are its parts. A table that is not stored is a view
grid      a table of just `row`, `col` and `value`. A mask has just `row` and `col`
call      a query's use of another pipeline, the callee, on one of the caller's tables
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from gridlake.base.text import identifier

LAKE_SCHEMA = "main"  # of `runs` and the other tables about the lake itself
PROJECT_SCHEMA = "models"
NAME = re.compile(r"[a-z][a-z0-9_]{0,62}")  # of a pipeline, and of its tables
NAME_RULE = "lower-case letters, digits and _, and start with a letter"
# No folder of a user's ever had one of these names. Any later built-in yields to one of its name.
RESERVED = ("bingo", "peel", "regions", "windows")
_SAME_IN_PARQUET = ("varchar", "integer", "bigint", "double", "boolean")


@dataclass(frozen=True)
class Column:
    """A column of a table, with its DuckDB type and its comment."""

    name: str
    type: str
    about: str


STAMP = (
    Column("run_id", "varchar", "the run that made the row"),
    Column("job", "varchar", "the job that it ran under"),
    Column("input", "varchar", "the file that it read"),
)
"""The first columns of every table of a pipeline."""


@dataclass(frozen=True)
class SqlFile:
    """The text of a SQL file, with the schema and the name of what it defines."""

    schema: str
    name: str
    path: str  # as messages show it
    text: str

    @property
    def full_name(self) -> str:
        """The name with its schema, as in `peel.rounds`. The lake's own tables go without."""
        return self.name if self.schema == LAKE_SCHEMA else f"{self.schema}.{self.name}"

    @property
    def sql_name(self) -> str:
        """The schema and the name, as they are written in SQL."""
        return f"{identifier(self.schema)}.{identifier(self.name)}"


@dataclass(frozen=True)
class LoopStep:
    """One step of a table's loop.

    It either fills a working table by its query, or repeats its body while that query has rows.
    """

    name: str
    path: str
    query: str | None  # None for a body that is repeated only some number of times
    fills: str | None = None
    body: tuple["LoopStep", ...] = ()
    adds: bool = False  # the table keeps the rows that it has
    times: str | None = None  # the most rounds: a number, or an option's name
    round: str | None = None  # the working table that counts the rounds

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LoopStep":
        """Rebuild a step from what `dataclasses.asdict` made of it."""
        return cls(**{**fields, "body": tuple(map(cls.from_json, fields["body"]))})


@dataclass(frozen=True)
class Model(SqlFile):
    """A table, as its SQL file defines it."""

    query: str | None  # None for a `create table`, which a step fills
    grain: str
    key: tuple[str, ...]
    stored: bool
    reads: tuple[str, ...]  # the full names of tables
    reads_files: bool = False
    is_ordered: bool = False
    is_volatile: bool = False  # it asks for the time or for chance
    columns: tuple[Column, ...] = ()  # known once the query is bound
    nullable: tuple[str, ...] = ()  # the columns of the key that may be null
    optional: bool = False  # not stored, nor exported unasked, unless a run's options call for it
    not_null: tuple[str, ...] = ()  # further columns that are never null
    defaults: tuple[tuple[str, str], ...] = ()  # SQL by column, for runs from before that column
    in_reading_order: bool = False  # nearly every cell has a row, and they come row after row
    in_key_order: bool = False  # its query's rows are sorted, so that twins find them by part
    keeps_runs_apart: bool = False  # so that one query may serve a whole batch
    is_for_one_run: bool = False  # its query may mix runs, so only a new run can compute it
    sees_stamp: bool = True  # else the tables that it reads show only their own columns
    loop: tuple[LoopStep, ...] = ()  # fills the working tables that its query reads
    calls: tuple[str, ...] = ()  # the tables of other pipelines that it reads: see `Call`
    macros: tuple[str, ...] = ()  # those that it needs, each after those that it uses
    halo: str | None = None  # a number or an option's name, if it is computed band by band
    constraints: tuple[str, ...] = ()  # conditions on each row of a `create table`

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Model":
        """Rebuild a model from what `dataclasses.asdict` made of it."""
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        tuples["columns"] = tuple(Column(**column) for column in fields["columns"])
        tuples["defaults"] = tuple(map(tuple, fields.get("defaults", ())))
        tuples["loop"] = tuple(map(LoopStep.from_json, fields.get("loop", ())))
        return cls(**{**fields, **tuples})

    @property
    def kind(self) -> str:
        """How listings describe the table: `stored`, `view` or `optional`."""
        if self.stored:
            return "stored"
        return "view" if self.query else "optional"

    @property
    def can_be_computed(self) -> bool:
        """Whether its query can answer for runs that are in the lake and did not store it."""
        return bool(self.query) and not self.is_for_one_run

    @cached_property
    def names(self) -> list[str]:
        """The names of its columns."""
        return [column.name for column in self.columns]

    @cached_property
    def own_columns(self) -> tuple[Column, ...]:
        """Its columns without the stamp."""
        return tuple(column for column in self.columns if column not in STAMP)

    def column(self, name: str) -> Column | None:
        """Return the column of a name, if there is one. Give the name in lower case."""
        return next((column for column in self.columns if column.name.lower() == name), None)

    def _has_just(self, *names: str) -> bool:
        """Whether it has just these columns beside the stamp, in any order."""
        return {column.name.lower() for column in self.own_columns} == set(names)

    @property
    def is_a_grid(self) -> bool:
        return self._has_just("row", "col", "value")

    @property
    def is_a_mask(self) -> bool:
        return self._has_just("row", "col")

    @property
    def is_a_grid_or_mask(self) -> bool:
        """Whether, as a further input, it is lined up with the run's grid."""
        return self.is_a_grid or self.is_a_mask

    @cached_property
    def as_declared(self) -> str:
        """A select list that reads all its columns from its parts, in their declared types.

        It casts each column for which Parquet may have another type.
        """
        casts = [
            f"{identifier(column.name)}::{column.type} as {identifier(column.name)}"
            for column in self.columns
            if column.type not in _SAME_IN_PARQUET
        ]
        return f"* replace ({', '.join(casts)})" if casts else "*"

    def no_rows(self, stamped: bool = True) -> str:
        """Return a query that has this table's columns and types, and no rows."""
        columns = self.columns if stamped else self.own_columns
        nulls = (f"null::{column.type} as {identifier(column.name)}" for column in columns)
        return f"select {', '.join(nulls)} where false"

    def bad_keys(self, rows: str) -> str:
        """Return a query for the null or repeated keys in `rows`, a table with these columns."""
        key = ", ".join(map(identifier, self.key))
        nulls = (f"{identifier(name)} is null" for name in self.key if name not in self.nullable)
        is_null = " or ".join(nulls) or "false"
        # Sorting hashes takes half as long as grouping every key, so only the suspects are grouped.
        hashes = f"select hash({key}) as h from {rows}"
        repeated = f"from ({hashes}) qualify lag(h) over (order by h) = h"
        return (
            f"select {key} from {rows} where hash({key}) in ({repeated}) or {is_null} "
            f"group by all having count(*) > 1 or {is_null}"
        )


@dataclass(frozen=True)
class Check:
    """A query for failing rows: a pipeline's audit, or a job's or a project's own check."""

    name: str
    path: str
    query: str
    reads: tuple[str, ...]
    reads_files: bool = False
    is_volatile: bool = False
    only_warns: bool = False
    keeps_runs_apart: bool = False
    sees_stamp: bool = True
    folder: str | None = None  # where its relative paths start
    is_thorough: bool = False  # an audit that runs only with --audit
    calls: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()
    is_key_of_cells: bool = False  # it checks that no two rows of a table have one row and col

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Check":
        """Rebuild a check from what `dataclasses.asdict` made of it."""
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return cls(**{**fields, **tuples})


@dataclass(frozen=True)
class Function:
    """The Python of a table, in the file of that table's name."""

    path: str
    source: str
    reads: tuple[str, ...]  # its parameters


@dataclass(frozen=True)
class Call:
    """Another pipeline, run on one of the caller's tables. Queries with like arguments share it."""

    name: str  # as in regions(forest)
    path: str  # of the first file that makes it
    callee: "Pipeline"
    grid: str  # the caller's table that becomes the callee's `cells`
    constants: Mapping[str, Any]  # by the callee's option
    options: Mapping[str, str]  # by the callee's option: the caller's that gives its value
    inputs: Mapping[str, str]  # by the callee's further input: the caller's table that fills it
    # The callee's tables that are read, by the names under which the caller's queries see them.
    tables: Mapping[str, str]


@dataclass(frozen=True)
class Pipeline:
    """All that a folder defines. It holds no path that it needs, and so can be sent anywhere."""

    name: str
    tables: Mapping[str, Model]  # by their short names, each after those that it reads
    audits: tuple[Check, ...]
    options: tuple[Column, ...]  # those that parameters.sql declares
    fingerprint: str  # changes with its definition, and not with comments or layout
    revision: int = 0  # a release raises that of a built-in whose results it corrects
    macros: Mapping[str, str] = field(default_factory=dict)  # statements, by the macro's name
    folder: str | None = None  # None for a built-in
    functions: Mapping[str, Function] = field(default_factory=dict)  # by table
    inputs: Mapping[str, bool] = field(default_factory=dict)  # further ones: whether it needs each
    given: tuple[str, ...] = ()  # the tables of sql/internal/grid/ that it reads
    calls: Mapping[str, Call] = field(default_factory=dict)  # by name

    @property
    def is_builtin(self) -> bool:
        """Whether it comes with the release, whose tests stand for it."""
        return self.folder is None

    @property
    def reads_lines(self) -> bool:
        """Whether its table `lines` is the input's text."""
        return "lines" in self.given

    @property
    def definition(self) -> str:
        """The name under which a lake keeps its definition.

        It is empty for a built-in, which no lake keeps, and which has a revision instead.
        """
        return "" if self.is_builtin else self.fingerprint

    @cached_property
    def called(self) -> dict[str, Model]:
        """The tables of other pipelines that its queries read, by the names that they use."""
        return {
            name: as_called(call.callee.tables[table], self.name, name)
            for call in self.calls.values()
            for name, table in call.tables.items()
        }

    def audits_to_run(self, thorough: bool) -> list[Check]:
        """Return the audits of a run. The thorough ones run only with `--audit`."""
        return [audit for audit in self.audits if thorough or not audit.is_thorough]

    def is_volatile(self, thorough: bool) -> bool:
        """Whether two runs of one input may differ. `thorough` counts the thorough audits too."""
        queries: list[Model | Check] = [*self.tables.values(), *self.audits_to_run(thorough)]
        return any(query.is_volatile for query in queries) or any(
            call.callee.is_volatile(thorough) for call in self.calls.values()
        )

    def table(self, name: str) -> Model:
        """Return one of its tables, or one that it calls, by its full name or its short one."""
        name = name.removeprefix(f"{self.name}.")
        return self.tables.get(name) or self.called[name]

    @cached_property
    def by_full_name(self) -> dict[str, Model]:
        """Its tables, by their full names."""
        return {table.full_name: table for table in self.tables.values()}

    def to_json(self) -> dict[str, Any]:
        """Return its fields, ready for JSON.

        Its Python and its calls are left out, since they are never run from where this is kept.
        """
        fields = asdict(replace(self, functions={}, calls={}))
        return fields | {"tables": list(fields["tables"].values())}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Pipeline":
        """Rebuild a pipeline from what `to_json` made of it."""
        converted = {
            "tables": {table["name"]: Model.from_json(table) for table in fields["tables"]},
            "audits": tuple(map(Check.from_json, fields["audits"])),
            "options": tuple(Column(**option) for option in fields["options"]),
            "given": tuple(fields.get("given", ())),
        }
        return cls(**{**fields, **converted})


def as_called(table: Model, schema: str, name: str) -> Model:
    """Return a callee's table as the caller sees it: a stored table in the caller's `schema`."""
    return Model(
        schema=schema,
        name=name,
        path=table.path,
        text="",
        query=None,
        grain=table.grain,
        key=(),
        stored=True,
        reads=(),
        columns=table.columns,
    )
