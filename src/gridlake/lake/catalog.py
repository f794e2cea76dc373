"""catalog.duckdb: views of the current runs, rebuilt whenever it is not what the folders say."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import duckdb

from gridlake.base import parser
from gridlake.base.connection import Connection, borrowed, new_connection
from gridlake.base.disk import flush, replacing
from gridlake.base.errors import LakeError, UsageError
from gridlake.base.text import identifier, literal, path_list
from gridlake.lake import health, model_index, verify, views
from gridlake.lake.index import MANY_RUNS
from gridlake.lake.integrity import part_damage, read_run
from gridlake.lake.model_index import Part
from gridlake.lake.records import as_iso, digest, parse_moment
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model, Pipeline
from gridlake.sql import ROOT

CATALOG = "catalog.duckdb"
# DuckDB 1.x can open this. It is written aside, and so needs no log to recover from.
_CATALOG_OPTIONS = "storage_version 'v1.0.0', block_size 16384, recovery_mode no_wal_writes"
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
        "built": f"select '{snapshot.fingerprint}'",
        "attempts": f"from read_text({path_list([str(health.path_of(snapshot.lake))])})",
    }.items():
        yield f"create view internal.{name} with (defer_binding) as {rows}"
    for table in builtin.lake_tables().values():
        yield views.create(table, table.query or table.no_rows(), bind=False)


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
    connection.execute(views.create(table, f"from internal.{copy} order by run_id"))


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
    pipeline = counted.own_pipelines.get(table.schema)
    if pipeline is None or pipeline == snapshot.own_pipelines.get(table.schema):
        connection.execute(_filtered_view(table, counted))
        return
    runs = [counted.lake.files(run) for run in counted.current if run.pipeline == table.schema]
    views.Views(connection, _in_schema_for_models(connection, pipeline), runs).provide([table.name])


def model_rows(connection: Connection, snapshot: Snapshot, model: Model, part: Part | None) -> str:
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


def _fill(connection: Connection, snapshot: Snapshot, all_macros: bool) -> None:
    """Fill the connection's default database, which must be empty.

    What it can, it takes from the last catalog, if that is attached as `earlier`. Macros take
    time to make, so without `all_macros` only a pipeline that has runs gets its own.
    """
    schemas = map(identifier, ("internal", *snapshot.pipelines, PROJECT_SCHEMA))
    manifests = (ROOT / "internal" / "manifests.sql").read_text("utf-8")
    statements = [*(f"create schema {name}" for name in schemas), manifests]
    connection.execute("\n;".join(["begin", *statements, *_lake_views(snapshot)]))
    for name, pipeline in snapshot.pipelines.items():
        runs = [snapshot.lake.files(run) for run in snapshot.current if run.pipeline == name]
        shown = views.Views(connection, pipeline, runs, bind=True)
        # A user's macros name tables with no schema, and so serve only their own folder.
        shows_macros = pipeline.is_builtin and (all_macros or runs)
        shown.provide(pipeline.tables, pipeline.macros if shows_macros else ())
    connection.execute("commit")
    _copy_manifests(connection, snapshot)
    for pipeline in snapshot.pipelines.values():
        _copy_summaries(connection, snapshot, pipeline)
    for entry in snapshot.models.values():
        problem = entry.error
        if entry.model:
            try:
                rows = model_rows(connection, snapshot, entry.model, entry.part)
                connection.execute(views.create(entry.model, rows))
                continue
            except duckdb.Error as error:  # its Parquet file is damaged, say
                problem = f"{entry.source.path}: {error}"
        connection.execute(views.failing(entry.source, problem or ""))


def show_in_memory(connection: Connection, snapshot: Snapshot) -> None:
    """Make the views the connection's default database, without touching the catalog."""
    _attach(connection, snapshot.lake, "earlier")
    connection.execute("attach ':memory:' as lake; use lake")
    _fill(connection, snapshot, all_macros=True)
    connection.execute("detach database if exists earlier")


def _detach(connection: Connection) -> None:
    with suppress(duckdb.Error):  # there is a transaction only if making the views failed
        connection.execute("rollback")
    connection.execute(
        "use memory; detach database if exists lake; detach database if exists earlier"
    )


def _attach(connection: Connection, lake: Lake, name: str = "lake") -> str | None:
    """Attach the catalog. Gives its fingerprint, if it is there and undamaged."""
    with suppress(duckdb.Error):
        path = literal(lake.root / CATALOG)
        connection.execute(f"attach {path} as {name} (type duckdb, read_only); use {name}")
        [(fingerprint,)] = connection.execute("from internal.built").fetchall()
        return str(fingerprint)
    return None


def _rebuild(connection: Connection, snapshot: Snapshot) -> None:
    """Write a new catalog aside and swap it in, so that readers of the old one carry on."""
    lake = snapshot.lake
    # Not in the lake, because DuckDB cannot write a database whose path holds a question mark.
    with tempfile.TemporaryDirectory() as outside:
        built = os.path.join(outside, CATALOG)
        try:
            connection.execute(f"attach {literal(built)} as lake ({_CATALOG_OPTIONS}); use lake")
            _fill(connection, snapshot, all_macros=False)
            connection.execute("checkpoint")
        finally:
            _detach(connection)
        with lake.workspace() as folder, replacing(lake.root / CATALOG, folder) as draft:
            shutil.copyfile(built, draft)
            # A log left by someone who opened the old catalog for writing would be replayed.
            (lake.root / f"{CATALOG}.wal").unlink(missing_ok=True)
    flush(lake.root)


def _update(lake: Lake, memory: int | None) -> None:
    with borrowed(memory=memory) as connection, lake.writing(), lake.lock("catalog"):
        snapshot = Snapshot.of(lake)
        snapshot.warn_of_damage()
        if _attach(connection, lake, "earlier") != snapshot.fingerprint:
            _rebuild(connection, snapshot)
        _detach(connection)


def refresh(lake: Lake, memory: int | None = None) -> None:
    """Bring the catalog up to date. `memory` is the bytes that there are for data."""
    with suppress(duckdb.Error):
        _update(lake, memory)
        return
    # Making a view reads the first of its files, which may have decayed unseen.
    verify.record(lake, verify.all_runs(lake))
    try:
        _update(lake, memory)
    except duckdb.Error as error:
        raise LakeError(f"cannot rebuild {lake.root / CATALOG}: {error}") from error


def _in_memory(connection: Connection, take_snapshot: Callable[[], Snapshot]) -> Snapshot:
    """Show a snapshot without the catalog. If that fails, find out why, and take another."""
    is_verified = False
    while True:
        snapshot = take_snapshot()
        lake = snapshot.lake
        _detach(connection)
        try:
            show_in_memory(connection, snapshot)
            return snapshot
        except duckdb.Error as error:
            if lake.ledger().prunes != snapshot.prunes:
                continue  # a file that it needed has just been pruned
            if is_verified:
                hint = "Try again, and then run `gridlake verify`."
                raise LakeError(f"cannot read the lake {lake.root}: {error}\n{hint}") from error
        # Making a view reads the first of its files, which may have decayed unseen.
        verify.record_if_possible(lake, verify.all_runs(lake))
        is_verified = True


def connect(
    lake: Lake,
    run: str | None = None,
    as_of: str | datetime | None = None,
    jobs: Sequence[str] = (),
    memory: int | None = None,
    **settings: str,
) -> tuple[Connection, Snapshot]:
    """A connection that shows the lake now, or for one run, as of some time, or for some jobs."""
    if run is not None and as_of is not None:
        raise UsageError("give a run or a time, not both")
    take_snapshot = partial(
        Snapshot.of, lake, run, None if as_of is None else parse_moment(as_of), jobs
    )
    if run is not None or as_of is not None or jobs:
        connection = new_connection(memory, **settings)
        return connection, _in_memory(connection, take_snapshot)

    def start() -> tuple[Connection, str | None]:
        connection = new_connection(memory, **settings)
        return connection, _attach(connection, lake)

    with ThreadPoolExecutor(1) as background:
        starting = background.submit(start)  # while the lake is read
        snapshot = take_snapshot()
    connection, attached = starting.result()
    return connection, attach(connection, snapshot, memory, attached)


def connect_the_project(
    lake: Lake, owner: str | None, memory: int, **settings: str
) -> tuple[Connection, Snapshot]:
    """A connection that shows the lake as one config or flow sees it."""
    connection, snapshot = connect(lake, None, None, (), memory, **settings)
    if snapshot.seen_by(owner) is not snapshot:
        snapshot = _in_memory(connection, lambda: Snapshot.of(lake).seen_by(owner))
    return connection, snapshot


def attach(
    connection: Connection,
    snapshot: Snapshot,
    memory: int | None = None,
    attached: str | None = None,
) -> Snapshot:
    """Make the present lake the connection's default database. Gives the state that it shows.

    `attached` is the fingerprint of the catalog that the connection has already.
    """
    lake = snapshot.lake

    def is_current() -> bool:
        _detach(connection)
        return _attach(connection, lake) == snapshot.fingerprint

    if attached != snapshot.fingerprint and not is_current():
        _detach(connection)
        with suppress(LakeError):
            refresh(lake, memory)
        if not is_current():  # the lake is read-only or full, or has moved on again
            snapshot = _in_memory(connection, partial(Snapshot.of, lake))
    snapshot.warn_of_damage()
    for name, why in snapshot.outdated_models().items():
        lake.warn(f"{name} is out of date: {why}")
    return snapshot
