"""The queries behind a table's view: its stored parts, its own SQL, or some of each."""

import json
from collections.abc import Iterator, Sequence

from gridlake.db.quoting import identifier, literal, path_list
from gridlake.graph.model import Column, Model, SqlFile
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake

_SAME_IN_PARQUET = ("varchar", "integer", "bigint", "double", "boolean")


def columns_to_cast(table: Model) -> list[Column]:
    """The columns that Parquet may hold in another type. See `db.storing`."""
    return [column for column in table.columns if column.type not in _SAME_IN_PARQUET]


def own_names(table: Model, alias: str) -> str:
    return ", ".join(f"{alias}.{identifier(column.name)}" for column in table.own_columns)


def over_parts(table: Model, parts: list[str]) -> str:
    """A query for the rows of some Parquet files, typed even if there are none."""
    if not parts:
        return table.no_rows()
    casts = [
        f"{identifier(column.name)}::{column.type} as {identifier(column.name)}"
        for column in columns_to_cast(table)
    ]
    columns = f"* replace ({', '.join(casts)})" if casts else "*"
    return f"select {columns} from read_parquet({path_list(parts)}, hive_partitioning = false)"


def _by_run(pipeline: str, values: Sequence[str | int], kind: str) -> str:
    """An expression that looks up a value for `run_id`, in the order of the pipeline's runs.

    DuckDB takes a comparison with such an expression to every scan in a view, as with `run_id`.
    A join to `current_runs`, or a list of ids, would reach only one side of the view's own joins.
    """
    place = f"enum_code(try_cast(run_id as internal.{pipeline}_runs))"
    return (
        f"""from_json({literal(json.dumps(values, ensure_ascii=False))}, '["{kind}"]')[{place}]"""
    )


def stamp_macros(pipeline: str, runs: list[Manifest]) -> Iterator[str]:
    """Statements that define a run's job and its input as functions of its id."""
    # DuckDB moves no filter that could fail, as arithmetic could. So the enum has a dummy first
    # value, and its codes then count from 1, as the places of a list do.
    ids = literal(" ".join(["-", *(run.run_id for run in runs)]))
    yield f"create type internal.{pipeline}_runs as enum (select unnest(string_split({ids}, ' ')))"
    for name in ("job", "input"):
        lookup = _by_run(pipeline, [getattr(run, name) for run in runs], "varchar")
        yield f"create macro internal.{pipeline}_{name}(run_id) as {lookup}"


def _computed(table: Model) -> str:
    """A table's query, with the columns that the SQL files leave out to stay readable."""
    stamp = (f"internal.{table.schema}_{name}(run_id) as {name}" for name in ("job", "input"))
    return (
        f"select run_id, {', '.join(stamp)}, {own_names(table, 'defined')}\n"
        f"from ({table.query}\n) as defined"
    )


def over_runs(lake: Lake, table: Model, runs: list[Manifest]) -> str:
    """A pipeline's table. Its query answers for each run that did not store it."""
    parts = [part for run in runs for part in lake.parts(run, table.name)]
    lacking = [int(table.name not in run.tables) for run in runs]
    if not any(lacking) or table.query is None:
        query = over_parts(table, parts)
    elif not parts:
        query = _computed(table)
    else:
        only_those = f"where {_by_run(table.schema, lacking, 'integer')} = 1"
        query = f"{over_parts(table, parts)}\nunion all\n{_computed(table)}\n{only_those}"
    if table.is_ordered and table.key:  # a join or a union would lose the file's order
        query += f"\norder by {', '.join(map(identifier, table.key))}"
    return query


def create(table: SqlFile, query: str, bind: bool = True) -> str:
    """Binding checks the query, and takes most of the time."""
    options = "" if bind else "with (defer_binding) "
    # On one line, so that the line numbers in an error are those of the file.
    return f"create or replace view {table.sql_name} {options}as {query}\n"


def failing(table: SqlFile, message: str) -> str:
    """A view that gives an error, so that a query of a broken table says what is wrong."""
    return create(table, f"select null as broken where error({literal(message)})")
