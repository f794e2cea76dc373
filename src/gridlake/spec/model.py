"""A model is one SQL file that defines one table, and a pipeline is a folder of them."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from gridlake.base.text import identifier

LAKE_SCHEMA = "main"  # of `runs` and the other tables about the lake itself
PROJECT_SCHEMA = "models"
NAME = re.compile(r"[a-z][a-z0-9_]{0,62}")  # of a pipeline, and of its tables
NAME_RULE = "lower-case letters, digits and _, and start with a letter"
_SAME_IN_PARQUET = ("varchar", "integer", "bigint", "double", "boolean")


@dataclass(frozen=True)
class Column:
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
    schema: str
    name: str
    path: str  # as messages show it
    text: str

    @property
    def full_name(self) -> str:
        return self.name if self.schema == LAKE_SCHEMA else f"{self.schema}.{self.name}"

    @property
    def sql_name(self) -> str:
        return f"{identifier(self.schema)}.{identifier(self.name)}"


@dataclass(frozen=True)
class Move:
    """A step of a loop. Its query fills a working table, or repeats `body` while it has rows."""

    name: str
    path: str
    query: str
    fills: str | None = None
    body: tuple["Move", ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Move":
        return cls(**{**fields, "body": tuple(map(cls.from_json, fields["body"]))})


@dataclass(frozen=True)
class Model(SqlFile):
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
    keeps_runs_apart: bool = False  # so that one query may serve a whole batch
    is_for_one_run: bool = False  # its query may mix runs, so only a new run can compute it
    sees_stamp: bool = True  # else the tables that it reads show only their own columns
    loop: tuple[Move, ...] = ()  # fills the working tables that its query reads

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Model":
        """The reverse of `dataclasses.asdict`."""
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        tuples["columns"] = tuple(Column(**column) for column in fields["columns"])
        tuples["defaults"] = tuple(map(tuple, fields.get("defaults", ())))
        tuples["loop"] = tuple(map(Move.from_json, fields.get("loop", ())))
        return cls(**{**fields, **tuples})

    @property
    def kind(self) -> str:
        if self.stored:
            return "stored"
        return "view" if self.query else "optional"

    @property
    def can_be_computed(self) -> bool:
        """Whether its query can answer for runs that are in the lake and did not store it."""
        return bool(self.query) and not self.is_for_one_run

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def own_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column not in STAMP)

    @cached_property
    def as_declared(self) -> str:
        """Selects all columns from its parts, with a cast where Parquet may have another type."""
        casts = [
            f"{identifier(column.name)}::{column.type} as {identifier(column.name)}"
            for column in self.columns
            if column.type not in _SAME_IN_PARQUET
        ]
        return f"* replace ({', '.join(casts)})" if casts else "*"

    def no_rows(self, stamped: bool = True) -> str:
        """A query with this table's columns and types."""
        columns = self.columns if stamped else self.own_columns
        nulls = (f"null::{column.type} as {identifier(column.name)}" for column in columns)
        return f"select {', '.join(nulls)} where false"

    def bad_keys(self, rows: str) -> str:
        """A query for the keys that are null or repeated in a table of this model's `rows`."""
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


@dataclass(frozen=True)
class Function:
    """The Python of a table, in the file of that table's name."""

    path: str
    source: str
    reads: tuple[str, ...]  # its parameters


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

    @property
    def is_builtin(self) -> bool:
        return self.folder is None

    def asks_for_time_or_chance(self, thorough: bool) -> bool:
        """Whether two runs of one input may differ. `thorough` counts the thorough audits too."""
        audits = (audit for audit in self.audits if thorough or not audit.is_thorough)
        queries: list[Model | Check] = [*self.tables.values(), *audits]
        return any(query.is_volatile for query in queries)

    def table(self, name: str) -> Model:
        """By its full name or its short one."""
        return self.tables[name.removeprefix(f"{self.name}.")]

    @cached_property
    def by_full_name(self) -> dict[str, Model]:
        return {table.full_name: table for table in self.tables.values()}

    def to_json(self) -> dict[str, Any]:
        """Without its Python, which is never run from where this is kept."""
        fields = asdict(self)
        del fields["functions"]
        return fields | {"tables": list(fields["tables"].values())}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Pipeline":
        tables = {each["name"]: Model.from_json(each) for each in fields["tables"]}
        audits = (Check(**{**each, "reads": tuple(each["reads"])}) for each in fields["audits"])
        options = (Column(**each) for each in fields["options"])
        parts = {"tables": tables, "audits": tuple(audits), "options": tuple(options)}
        return cls(**{**fields, **parts})
