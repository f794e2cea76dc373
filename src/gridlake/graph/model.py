"""A model is one SQL file that defines one table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gridlake.db.quoting import identifier

LAKE_SCHEMA = "main"  # of `runs` and the other tables about the lake itself
PROJECT_SCHEMA = "models"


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

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Model":
        """The reverse of `dataclasses.asdict`."""
        tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        tuples["columns"] = tuple(Column(**column) for column in fields["columns"])
        tuples["defaults"] = tuple(map(tuple, fields.get("defaults", ())))
        return cls(**{**fields, **tuples})

    @property
    def kind(self) -> str:
        if self.stored:
            return "stored"
        return "view" if self.query else "optional"

    @cached_property
    def own_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column not in STAMP)

    def no_rows(self) -> str:
        """A query with this table's columns and types."""
        nulls = (f"null::{column.type} as {identifier(column.name)}" for column in self.columns)
        return f"select {', '.join(nulls)} where false"

    def bad_keys(self, rows: str) -> str:
        """A query for the keys that are null or repeated in a table of this model's `rows`."""
        key = list(map(identifier, self.key))
        nulls = (f"{identifier(name)} is null" for name in self.key if name not in self.nullable)
        is_bad = " or ".join(["count(*) > 1", *nulls])
        return f"select {', '.join(key)} from {rows} group by all having {is_bad}"
