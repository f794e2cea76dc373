"""What a catalog adds to its template: a snapshot's runs, its inputs and its models."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import duckdb

from gridlake.base import parser
from gridlake.base.connection import Connection
from gridlake.base.text import literal, path_list
from gridlake.lake import health, model_index, views
from gridlake.lake.index import MANY_RUNS
from gridlake.lake.integrity import part_damage, read_run
from gridlake.lake.model_index import ModelFile, PublishedModel
from gridlake.lake.records import as_iso, digest
from gridlake.lake.snapshot import Snapshot
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline

_COUNTED = "internal_"
_NOT_IN_RUNS = ("tables", "files", "columns", "checksums", "checks", "summary", "notes", "work")


def rows_of_text(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    """A query for rows of text. One JSON string binds far faster than thousands of VALUES."""
    columns = ", ".join(f"line[{place}] as {name}" for place, name in enumerate(names, 1))
    # A path that is not UTF-8 can leave characters in an error that DuckDB would refuse.
    text = json.dumps(rows, ensure_ascii=False).encode(errors="replace").decode()
    lines = f"""unnest(from_json({literal(text)}, '[["varchar"]]'))"""
    return f"select {columns} from (select {lines} as line)"


def _lake_views(snapshot: Snapshot) -> Iterator[str]:
    names = ("run_id", "pipeline", "job", "input")
    current = [(run.run_id, run.pipeline, run.job, run.input) for run in snapshot.current]
    inputs = [
        (
            *(each.current.run_id if each.current else None, each.pipeline, each.job, each.input),
            *(each.state, each.error, as_iso(each.since)),
        )
        for each in snapshot.inputs
    ]
    states = [
        (health.key_of(each.kind, each.name), each.kind, each.name, each.state, each.error)
        for each in snapshot.health
    ]
    # The last is read when it is queried, because its times change and the catalog does not.
    for name, rows in {
        "current_runs": rows_of_text(names, current),
        "inputs": rows_of_text((*names, "state", "error", "since"), inputs),
        "health": rows_of_text(("id", "kind", "name", "state", "error"), states),
        "attempts": f"from read_text({path_list([str(health.path_of(snapshot.lake))])})",
    }.items():
        yield f"create view internal.{name} with (defer_binding) as {rows}"
    yield views.set_fingerprint(snapshot.fingerprint)


def _carry_over(connection: Connection, table: str, key: str, wanted: Iterable[str]) -> set[str]:
    """Copy the rows that are still wanted from the last catalog. Gives the keys that it had."""
    with suppress(duckdb.Error):  # it may be absent, damaged, or of an earlier release
        earlier = f"from earlier.internal.{table}"
        [(keys,)] = connection.execute(f"select string_agg({key}, ' ') {earlier}").fetchall()
        known = set((keys or "").split())
        gone = f"select unnest(string_split({literal(' '.join(known.difference(wanted)))}, ' '))"
        connection.execute(f"insert into internal.{table} {earlier} where {key} not in ({gone})")
        return known
    return set()


def _copy_manifests(connection: Connection, snapshot: Snapshot) -> None:
    """They are copied into the database, so that `runs` answers whatever `prune` is doing."""
    known = _carry_over(connection, "manifests", "name", snapshot.runs)
    rows: list[Any] = []
    for name in (each for each in snapshot.runs if each not in known):
        folder = read_run(snapshot.lake, *name.split("/"))
        if folder and (run := folder.manifest):
            body = {key: value for key, value in vars(run).items() if key not in _NOT_IN_RUNS}
            rows.append((name, json.dumps(body)))
    if rows:
        connection.execute(
            f"insert into internal.manifests {rows_of_text(('name', 'content'), rows)}"
        )


def _copy_summaries(connection: Connection, snapshot: Snapshot, pipeline: Pipeline) -> None:
    """A query over the summaries of many runs then opens none of their files."""
    lake, table = snapshot.lake, pipeline.tables["summary"]
    runs = {run.run_id: run for run in snapshot.current if run.pipeline == pipeline.name}
    if len(runs) < MANY_RUNS:
        return
    if any(lake.files(run).other_types(table) for run in runs.values()):
        return  # a value that the type of today cannot hold must fail only its own query
    copy = f"summary_{digest(pipeline.name, table.no_rows(), *map(str, table.defaults))}"
    connection.execute(f"create table internal.{copy} as {table.no_rows()}")
    known = _carry_over(connection, copy, "run_id", runs)
    parts: dict[str | None, list[str]] = {}  # by what is selected from them
    for run in (each for run_id, each in runs.items() if run_id not in known):
        folder, files = read_run(lake, run.pipeline, run.run_id), lake.files(run)
        if folder and (damage := part_damage(lake, folder, [table.name])):
            raise duckdb.IOException(damage)  # a wrong row would outlast the mending of its file
        parts.setdefault(files.selection(table), []).extend(files.parts[table.name])
    if None in parts:  # an older run's summary is computed
        connection.execute(f"drop table internal.{copy}")
        return
    for selection, some in parts.items():
        connection.execute(
            f"insert into internal.{copy} {views.over_parts(table, some, selection)}"
        )
    connection.execute(views.set_query(table, f"from internal.{copy} order by run_id"))


def _filtered_view(table: Model, counted: Snapshot) -> str:
    """A view of a table, in the schema for models, with only the jobs that the models count."""
    if table.schema == LAKE_SCHEMA:
        tested, jobs = "pipeline || '/' || job", {state.job_key for state in counted.inputs}
    else:
        tested, jobs = "job", {run.job for run in counted.current if run.pipeline == table.schema}
    listed = ", ".join(map(literal, sorted(jobs))) or "null"
    rows = f"from {table.sql_name} where {tested} in ({listed})"
    return views.create(replace(table, schema=_COUNTED + table.schema), rows, bind=False)


def _in_schema_for_models(connection: Connection, pipeline: Pipeline) -> Pipeline:
    """A copy of a pipeline, whose views can stand beside those of another of its definitions."""
    schema = _COUNTED + pipeline.name
    moved = dict.fromkeys(pipeline.by_full_name, schema)
    tables = {}
    for name, table in pipeline.tables.items():
        reads = tuple(_COUNTED + read for read in table.reads)
        tables[name] = replace(table, schema=schema, reads=reads)
        if table.query and table.can_be_computed:
            query = parser.with_schemas(connection, table.query, moved)
            tables[name] = replace(tables[name], query=query)
    return replace(pipeline, name=schema, tables=tables)


def _show_to_models(connection: Connection, snapshot: Snapshot, table: Model) -> None:
    """Make a view of a table as the models see it: with their config's jobs and definitions."""
    counted = snapshot.for_models
    connection.execute(f"create schema if not exists {_COUNTED}{table.schema}")
    pipeline = counted.user_pipelines.get(table.schema)
    if pipeline is None or pipeline == snapshot.user_pipelines.get(table.schema):
        connection.execute(_filtered_view(table, counted))
        return
    runs = [counted.lake.files(run) for run in counted.current if run.pipeline == table.schema]
    views.Views(connection, _in_schema_for_models(connection, pipeline), runs).provide([table.name])


def model_rows(
    connection: Connection, snapshot: Snapshot, model: Model, part: ModelFile | None
) -> str:
    """The query behind a model's view, which counts only the jobs of the model's config."""
    rows = model_index.rows_of(snapshot.lake, model, part)
    if part or snapshot.for_models is snapshot:
        return rows
    schemas, tables = {}, snapshot.for_models.tables(models={})
    for name in set(model.reads) & tables.keys() - {"health"}:
        table = tables[name]
        _show_to_models(connection, snapshot, table)
        schemas[f"{table.schema}.{table.name}"] = _COUNTED + table.schema
        if f"{PROJECT_SCHEMA}.{name}" not in model.reads:  # a bare name means a model first
            schemas[name] = _COUNTED + table.schema
    return parser.with_schemas(connection, rows, schemas)


def _show_model(connection: Connection, snapshot: Snapshot, entry: PublishedModel) -> None:
    """Make a model's view with its comments, or else a view that says why it has failed."""
    if entry.model is None:
        connection.execute(views.failing(entry.source, entry.error or ""))
        return
    try:
        rows = model_rows(connection, snapshot, entry.model, entry.part)
        connection.execute(views.create(entry.model, rows))
    except duckdb.Error as error:  # its Parquet file is damaged, say
        connection.execute(views.failing(entry.source, f"{entry.source.path}: {error}"))
        return
    for comment in views.comments(entry.model):
        with suppress(duckdb.Error):  # a `select *` may have lost a column since it was published
            connection.execute(comment)


def _show_runs(connection: Connection, snapshot: Snapshot, pipeline: Pipeline) -> None:
    """Give a pipeline's views the rows of its current runs. Fails if a view could not be bound."""
    runs = [snapshot.lake.files(run) for run in snapshot.current if run.pipeline == pipeline.name]
    if not runs:
        return
    views.Views(connection, pipeline, runs, in_catalog=True).provide(pipeline.tables)
    # DuckDB takes a table's columns from its first file, which may have decayed unseen.
    first_parts = {name: parts[0] for run in reversed(runs) for name, parts in run.parts.items()}
    files = path_list(list(first_parts.values()))
    connection.execute(f"select num_rows from parquet_file_metadata({files})").fetchall()


def fill(connection: Connection, snapshot: Snapshot) -> None:
    """Fill the connection's default database, which must be a template.

    What it can, it takes from the last catalog, if that is attached as `earlier`.
    """
    connection.execute("\n;".join(["begin", *_lake_views(snapshot)]))
    for pipeline in snapshot.pipelines.values():
        _show_runs(connection, snapshot, pipeline)
    connection.execute("commit")
    _copy_manifests(connection, snapshot)
    for pipeline in snapshot.pipelines.values():
        _copy_summaries(connection, snapshot, pipeline)
    for entry in snapshot.models.values():
        _show_model(connection, snapshot, entry)
