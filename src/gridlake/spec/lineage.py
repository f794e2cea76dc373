"""Choosing among tables by their names, and finding what they read."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from gridlake.base.errors import UsageError, unknown
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, RESERVED, Model


def in_listing_order(models: Iterable[Model]) -> list[Model]:
    """Sort tables for a listing: the pipelines' tables, then the lake's own, then a project's."""
    rank = {LAKE_SCHEMA: 1, PROJECT_SCHEMA: 2}
    return sorted(models, key=lambda model: (rank.get(model.schema, 0), model.full_name))


def _matching(tables: Collection[Model], name: str) -> list[Model]:
    """Return the tables of the schema `name`, or else those that have that name."""
    of_that_schema = [table for table in tables if name == table.schema]
    return of_that_schema or [table for table in tables if name in (table.full_name, table.name)]


def _is_of_a_builtin(table: Model) -> bool:
    return table.path.startswith(f"sql/{table.schema}/")


def tables_named(tables: Mapping[str, Model], names: Sequence[str]) -> list[Model]:
    """Return the tables that names stand for: `peel.rounds`, all of `peel`, or every `summary`."""
    builtins = {table.schema for table in tables.values() if _is_of_a_builtin(table)}
    later_builtins = builtins.difference(RESERVED)
    older_tables = [table for table in tables.values() if table.schema not in later_builtins]
    chosen: dict[str, Model] = {}
    for name in names:
        matches = _matching(older_tables, name)
        # A name that only a user's tables had keeps its meaning when a release adds a built-in.
        if not matches or any(table.schema in RESERVED for table in matches):
            matches = _matching(tables.values(), name)
        if not matches:
            raise UsageError(unknown("table", name, list(tables)))
        chosen |= {model.full_name: model for model in in_listing_order(matches)}
    return list(chosen.values())


def upstream(tables: Mapping[str, Model], chosen: Iterable[Model]) -> list[Model]:
    """Return the chosen tables, and all that they read, directly or through others."""
    reached: dict[str, Model] = {}
    waiting = list(chosen)
    while waiting:
        model = waiting.pop()
        if model.full_name not in reached:
            reached[model.full_name] = model
            waiting += [tables[name] for name in model.reads if name in tables]
    return in_listing_order(reached.values())
