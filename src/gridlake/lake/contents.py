"""Filling a catalog: what it adds to its template for a snapshot's runs, inputs and models.

The template (template.py) has each table's view with no rows. `fill` points those views at the
current runs, adds the tables in the schema `internal` behind `runs`, `inputs` and `health`, and
makes the models' views.

A model sees only the jobs of its own config. If the lake has others, it reads each table through
a narrower view, in a schema such as `internal_peel`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import duckdb

from gridlake.base import parser
from gridlake.base.connection import Connection
from gridlake.base.text import literal, path_list
from gridlake.lake import health, model_index, views
from gridlake.lake.history import InputState
from gridlake.lake.index import MANY_RUNS
from gridlake.lake.integrity import part_damage, read_run
from gridlake.lake.model_index import ModelFile, PublishedModel
from gridlake.lake.records import RunHeader, as_iso, digest
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline

_FOR_MODELS = "internal_"  # the prefix of the schemas whose views are only for models
# The keys of a manifest that the table `runs` does not need.
_NOT_IN_RUNS = ("tables", "files", "columns", "checksums", "checks", "summary", "notes", "work")


def rows_of_text(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> str:
    """Return a query that gives these rows of text, under these column names.

    They go as one JSON string, which binds far faster than thousands of VALUES.
    """
    columns = ", ".join(f"line[{position}] as {name}" for position, name in enumerate(names, 1))
    # A path that is not UTF-8 can leave characters in an error that DuckDB would refuse.
    text = json.dumps(rows, ensure_ascii=False).encode(errors="replace").decode()
    lines = f"""unnest(from_json({literal(text)}, '[["varchar"]]'))"""
    return f"select {columns} from (select {lines} as line)"


def _input_row(state: InputState) -> tuple[str | None, ...]:
    run_id = state.current.run_id if state.current else None
    since = as_iso(state.since)
    return run_id, state.pipeline, state.job, state.input, state.state, state.error, since


def _lake_views(snapshot: Snapshot) -> Iterator[str]:
    """Yield the statements that make the views behind `current_runs`, `inputs` and `health`."""
    run_columns = ("run_id", "pipeline", "job", "input")
    run_rows = [(run.run_id, run.pipeline, run.job, run.input) for run in snapshot.current]
    input_rows = [_input_row(state) for state in snapshot.inputs]
    health_rows = [
        (health.key_of(item.kind, item.name), item.kind, item.name, item.state, item.error)
        for item in snapshot.health
    ]
    queries = {
        "current_runs": rows_of_text(run_columns, run_rows),
        "inputs": rows_of_text((*run_columns, "state", "error", "since"), input_rows),
        "health": rows_of_text(("id", "kind", "name", "state", "error"), health_rows),
        # This is read when it is queried, because its times change and the catalog does not.
        "attempts": f"from read_text({path_list([str(health.path_of(snapshot.lake))])})",
    }
    for name, query in queries.items():
        yield f"create view internal.{name} with (defer_binding) as {query}"
    yield views.set_fingerprint(snapshot.fingerprint)


def _carry_over(connection: Connection, table: str, key: str, wanted: Iterable[str]) -> set[str]:
    """Copy a table's rows whose `key` is still wanted from the last catalog.

    Returns all the keys that the last catalog had, or none if it could not be read.
    """
    earlier = f"from earlier.internal.{table}"
    try:
        [(keys,)] = connection.execute(f"select string_agg({key}, ' ') {earlier}").fetchall()
        known = set((keys or "").split())
        unwanted = " ".join(known.difference(wanted))
        gone = f"select unnest(string_split({literal(unwanted)}, ' '))"
        connection.execute(f"insert into internal.{table} {earlier} where {key} not in ({gone})")
    except duckdb.Error:  # it may be absent, damaged, or of an earlier release
        return set()
    return known


def _copy_manifests(connection: Connection, snapshot: Snapshot) -> None:
    """Copy every manifest into the database, so that `runs` answers whatever `prune` is doing."""
    known: set[str] = set()
    if len(snapshot.runs) >= MANY_RUNS:  # fewer are quicker to read again
        known = _carry_over(connection, "manifests", "name", snapshot.runs)
    rows = []
    for name in snapshot.runs:
        if name in known:
            continue
        pipeline, run_id = name.split("/")
        run = read_run(snapshot.lake, pipeline, run_id)
        if run and run.manifest:
            fields = vars(run.manifest)
            body = {key: value for key, value in fields.items() if key not in _NOT_IN_RUNS}
            rows.append((name, json.dumps(body)))
    if rows:
        connection.execute(
            f"insert into internal.manifests {rows_of_text(('name', 'content'), rows)}"
        )


def _checked_parts(
    lake: Lake, table: Model, runs: Iterable[RunHeader]
) -> dict[str | None, list[str]]:
    """Check a table's parts in some runs for damage, and group them by `RunFiles.selection`."""
    by_selection: dict[str | None, list[str]] = {}
    for run in runs:
        folder = read_run(lake, run.pipeline, run.run_id)
        files = lake.files(run)
        damage = part_damage(lake, folder, [table.name]) if folder else None
        if damage:
            raise duckdb.IOException(damage)  # a wrong row would outlast the mending of its file
        by_selection.setdefault(files.selection(table), []).extend(files.parts[table.name])
    return by_selection


def _copy_summaries(connection: Connection, snapshot: Snapshot, pipeline: Pipeline) -> None:
    """Copy the summaries of a pipeline of many runs, so that a query of them opens no file."""
    lake = snapshot.lake
    table = pipeline.tables["summary"]
    runs = {run.run_id: run for run in snapshot.current if run.pipeline == pipeline.name}
    if len(runs) < MANY_RUNS:
        return
    if any(lake.files(run).changed_types(table) for run in runs.values()):
        return  # a value that the type of today cannot hold must fail only its own query
    copy = f"summary_{digest(pipeline.name, table.no_rows(), *map(str, table.defaults))}"
    connection.execute(f"create table internal.{copy} as {table.no_rows()}")
    known = _carry_over(connection, copy, "run_id", runs)
    new_runs = [run for run in runs.values() if run.run_id not in known]
    by_selection = _checked_parts(lake, table, new_runs)
    if None in by_selection:  # an older run's summary has to be computed by its query
        connection.execute(f"drop table internal.{copy}")
        return
    for selection, parts in by_selection.items():
        rows = views.over_parts(table, parts, selection)
        connection.execute(f"insert into internal.{copy} {rows}")
    connection.execute(views.set_query(table, f"from internal.{copy} order by run_id"))


def _current_files(snapshot: Snapshot, pipeline: str) -> list[views.RunFiles]:
    return [snapshot.lake.files(run) for run in snapshot.current if run.pipeline == pipeline]


def _filtered_view(table: Model, for_models: Snapshot) -> str:
    """Return a statement that makes a view of a table with only the jobs that the models see."""
    if table.schema == LAKE_SCHEMA:
        job_of_row = "pipeline || '/' || job"
        jobs = {state.job_key for state in for_models.inputs}
    else:
        job_of_row = "job"
        jobs = {run.job for run in for_models.current if run.pipeline == table.schema}
    listed = ", ".join(map(literal, sorted(jobs))) or "null"
    rows = f"from {table.sql_name} where {job_of_row} in ({listed})"
    return views.create(replace(table, schema=_FOR_MODELS + table.schema), rows, bind=False)


def _in_schema_for_models(connection: Connection, pipeline: Pipeline) -> Pipeline:
    """Copy a pipeline to the models' schema, where it can stand beside another definition."""
    schema = _FOR_MODELS + pipeline.name
    moved = dict.fromkeys(pipeline.by_full_name, schema)
    tables = {}
    for name, table in pipeline.tables.items():
        reads = tuple(_FOR_MODELS + read for read in table.reads)
        tables[name] = replace(table, schema=schema, reads=reads)
        if table.query and table.can_be_computed:
            query = parser.with_schemas(connection, table.query, moved)
            tables[name] = replace(tables[name], query=query)
    return replace(pipeline, name=schema, tables=tables)


def _show_to_models(connection: Connection, snapshot: Snapshot, table: Model) -> None:
    """Make a view of a table as the models see it: with their config's jobs and definitions."""
    for_models = snapshot.for_models
    connection.execute(f"create schema if not exists {_FOR_MODELS}{table.schema}")
    pipeline = for_models.user_pipelines.get(table.schema)
    if pipeline is None or pipeline == snapshot.user_pipelines.get(table.schema):
        connection.execute(_filtered_view(table, for_models))
        return
    runs = _current_files(for_models, table.schema)
    views.Views(connection, _in_schema_for_models(connection, pipeline), runs).provide([table.name])


def model_rows(
    connection: Connection, snapshot: Snapshot, model: Model, part: ModelFile | None
) -> str:
    """Return the query behind a model's view, which sees only the jobs of the model's config.

    This also makes any narrower views that the query reads.
    """
    rows = model_index.rows_of(snapshot.lake, model, part)
    if part or snapshot.for_models is snapshot:
        return rows
    tables = snapshot.for_models.tables(models={})
    schemas = {}  # where to read each table instead, by the names that the query may use
    for name in set(model.reads) & (tables.keys() - {"health"}):
        table = tables[name]
        _show_to_models(connection, snapshot, table)
        schemas[f"{table.schema}.{table.name}"] = _FOR_MODELS + table.schema
        if f"{PROJECT_SCHEMA}.{name}" not in model.reads:  # a bare name means a model first
            schemas[name] = _FOR_MODELS + table.schema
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
    runs = _current_files(snapshot, pipeline.name)
    if not runs:
        return
    views.Views(connection, pipeline, runs, in_catalog=True).provide(pipeline.tables)
    # DuckDB takes a table's columns from its first file, which may have decayed unseen.
    first_parts = {name: parts[0] for run in reversed(runs) for name, parts in run.parts.items()}
    files = path_list(list(first_parts.values()))
    connection.execute(f"select num_rows from parquet_file_metadata({files})").fetchall()


def fill(connection: Connection, snapshot: Snapshot) -> None:
    """Fill the connection's default database, which must be a template, from a snapshot.

    Rows are copied from the last catalog where they can be, if that is attached as `earlier`.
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
