"""catalog.duckdb: views of the current runs, rebuilt whenever it is not what the folders say."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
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
from gridlake.lake.integrity import read_run
from gridlake.lake.model_index import Part
from gridlake.lake.records import as_iso, parse_moment
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import LAKE_SCHEMA, PROJECT_SCHEMA, Model
from gridlake.sql import ROOT

CATALOG = "catalog.duckdb"
# DuckDB 1.x can open this. It is written aside, and so needs no log to recover from.
_CATALOG_OPTIONS = "storage_version 'v1.0.0', block_size 16384, recovery_mode no_wal_writes"
_COUNTED = "internal_"
_NOT_IN_RUNS = ("tables", "columns", "checksums", "checks", "summary", "notes", "work")


def _rows(names: tuple[str, ...], rows: list[tuple[str | None, ...]]) -> str:
    """A query for rows of text. One JSON string binds far faster than thousands of VALUES."""
    columns = ", ".join(f"line[{place}] as {name}" for place, name in enumerate(names, 1))
    # A path that is not UTF-8 can leave characters in an error that DuckDB would refuse.
    text = json.dumps(rows, ensure_ascii=False).encode(errors="replace").decode()
    lines = f"""unnest(from_json({literal(text)}, '[["varchar"]]'))"""
    return f"select {columns} from (select {lines} as line)"


def _lake_views(snapshot: Snapshot) -> Iterator[str]:
    current: list[Any] = [
        (run.run_id, run.pipeline, run.job, run.input) for run in snapshot.current
    ]
    names: tuple[str, ...] = ("run_id", "pipeline", "job", "input")
    yield f"create view internal.current_runs as {_rows(names, current)}"
    inputs: list[Any] = [
        (
            *(each.current.run_id if each.current else None, each.pipeline, each.job, each.input),
            *(each.state, each.error, as_iso(each.since)),
        )
        for each in snapshot.inputs
    ]
    yield f"create view internal.inputs as {_rows((*names, 'state', 'error', 'since'), inputs)}"
    states: list[Any] = [
        (health.key_of(each.kind, each.name), each.kind, each.name, each.state, each.error)
        for each in snapshot.health
    ]
    names = ("id", "kind", "name", "state", "error")
    yield f"create view internal.health as {_rows(names, states)}"
    # Read when it is queried, because its times change at every run and the catalog does not.
    attempts = f"read_text({path_list([str(health.path_of(snapshot.lake))])})"
    yield f"create view internal.attempts with (defer_binding) as select content from {attempts}"
    yield f"create view internal.built as select '{snapshot.fingerprint}'"
    for table in builtin.lake_tables().values():
        yield views.create(table, table.query or table.no_rows(), bind=False)


def _earlier_manifests(connection: Connection, snapshot: Snapshot) -> set[str]:
    """Copy the manifests that the last catalog had, so that only new ones need reading."""
    path = snapshot.lake.root / CATALOG
    if not snapshot.runs or not path.exists():
        return set()
    copied: set[str] = set()
    with suppress(duckdb.Error):  # it may be damaged, or of an earlier release
        connection.execute(f"attach {literal(path)} as earlier (type duckdb, read_only)")
        earlier = "from earlier.internal.manifests"
        [(names,)] = connection.execute(f"select string_agg(name, ' ') {earlier}").fetchall()
        known = set((names or "").split())
        gone = literal(" ".join(known.difference(snapshot.runs)))
        connection.execute(
            f"insert into internal.manifests select name, content {earlier} "
            f"where name not in (select unnest(string_split({gone}, ' ')))"
        )
        copied = known
    connection.execute("detach database if exists earlier")
    return copied


def _fill_manifests(connection: Connection, snapshot: Snapshot) -> None:
    """They are copied into the database, so that `runs` answers whatever `prune` is doing."""
    known = _earlier_manifests(connection, snapshot)
    at_hand = {f"{run.pipeline}/{run.run_id}": run for run in snapshot.current}
    rows: list[Any] = []
    for name in snapshot.runs:
        if name not in known:
            run = at_hand.get(name)
            if run is None and (folder := read_run(snapshot.lake, *name.split("/"))):
                run = folder.manifest
            if run:
                body = {key: value for key, value in vars(run).items() if key not in _NOT_IN_RUNS}
                rows.append((name, json.dumps(body)))
    if rows:
        connection.execute(f"insert into internal.manifests {_rows(('name', 'content'), rows)}")


def _counted_views(snapshot: Snapshot, table: Model) -> Iterator[str]:
    """Make a view of a table without the one-off runs, in a schema for such views."""
    if table.schema == LAKE_SCHEMA:
        tested, counted = "pipeline || '/' || job", list(snapshot.declared)
    else:
        pairs = (each.partition("/") for each in snapshot.declared)
        tested, counted = "job", [job for pipeline, _, job in pairs if pipeline == table.schema]
    rows = f"from {table.sql_name} where {tested} in ({', '.join(map(literal, counted)) or 'null'})"
    yield f"create schema if not exists {_COUNTED}{table.schema}"
    yield views.create(replace(table, schema=_COUNTED + table.schema), rows, bind=False)


def _model_rows(connection: Connection, snapshot: Snapshot, model: Model, part: Part | None) -> str:
    """The query behind a model's view, which counts only the jobs that a config declares."""
    rows = model_index.rows_of(snapshot.lake, model, part)
    if part or not snapshot.has_one_offs:
        return rows
    schemas, tables = {}, snapshot.tables(models={})
    for name in set(model.reads) & tables.keys() - {"health"}:
        table = tables[name]
        connection.execute(";".join(_counted_views(snapshot, table)))
        schemas[f"{table.schema}.{table.name}"] = _COUNTED + table.schema
        if f"{PROJECT_SCHEMA}.{name}" not in model.reads:  # a bare name means a model first
            schemas[name] = _COUNTED + table.schema
    return parser.with_schemas(connection, rows, schemas)


def _fill(connection: Connection, snapshot: Snapshot) -> None:
    """Fill the connection's default database, which must be empty."""
    schemas = map(identifier, ("internal", *snapshot.pipelines, PROJECT_SCHEMA))
    manifests = (ROOT / "internal" / "manifests.sql").read_text("utf-8")
    statements = [*(f"create schema {name}" for name in schemas), manifests]
    connection.execute("\n;".join(["begin", *statements, *_lake_views(snapshot)]))
    for name, pipeline in snapshot.pipelines.items():
        runs = [snapshot.lake.files(run) for run in snapshot.current if run.pipeline == name]
        shown = views.Views(connection, pipeline, runs, bind=True)
        shown.provide(pipeline.tables, all_macros=bool(runs))
    connection.execute("commit")
    _fill_manifests(connection, snapshot)
    for entry in snapshot.models.values():
        problem = entry.error
        if entry.model:
            try:
                rows = _model_rows(connection, snapshot, entry.model, entry.part)
                connection.execute(views.create(entry.model, rows))
                continue
            except duckdb.Error as error:  # its Parquet file is damaged, say
                problem = f"{entry.source.path}: {error}"
        connection.execute(views.failing(entry.source, problem or ""))


def show_in_memory(connection: Connection, snapshot: Snapshot) -> None:
    """Make the views the connection's default database, without touching the catalog."""
    connection.execute("attach ':memory:' as lake; use lake")
    _fill(connection, snapshot)


def _detach(connection: Connection) -> None:
    with suppress(duckdb.Error):  # there is a transaction only if making the views failed
        connection.execute("rollback")
    connection.execute("use memory; detach database if exists lake")


def _attach_if_current(connection: Connection, snapshot: Snapshot) -> bool:
    """Attach the catalog if it is there, undamaged and up to date."""
    _detach(connection)
    with suppress(duckdb.Error):
        path = literal(snapshot.lake.root / CATALOG)
        connection.execute(f"attach {path} as lake (type duckdb, read_only); use lake")
        return connection.execute("from internal.built").fetchall() == [(snapshot.fingerprint,)]
    return False


def _rebuild(connection: Connection, snapshot: Snapshot) -> None:
    """Write a new catalog aside and swap it in, so that readers of the old one carry on."""
    lake = snapshot.lake
    _detach(connection)
    # Not in the lake, because DuckDB cannot write a database whose path holds a question mark.
    with tempfile.TemporaryDirectory() as outside:
        built = os.path.join(outside, CATALOG)
        try:
            connection.execute(f"attach {literal(built)} as lake ({_CATALOG_OPTIONS}); use lake")
            _fill(connection, snapshot)
            connection.execute("checkpoint")
        finally:
            _detach(connection)
        with lake.workspace() as folder, replacing(lake.root / CATALOG, folder) as draft:
            shutil.copyfile(built, draft)
            # A log left by someone who opened the old catalog for writing would be replayed.
            (lake.root / f"{CATALOG}.wal").unlink(missing_ok=True)
    flush(lake.root)


def _update(lake: Lake) -> None:
    with borrowed() as connection, lake.writing(), lake.lock("catalog"):
        snapshot = Snapshot.of(lake)
        snapshot.warn_of_damage()
        if not _attach_if_current(connection, snapshot):
            _rebuild(connection, snapshot)
        _detach(connection)


def refresh(lake: Lake) -> None:
    """Bring the catalog up to date."""
    with suppress(duckdb.Error):
        _update(lake)
        return
    # Making a view reads the first of its files, which may have decayed unseen.
    verify.record(lake, verify.all_runs(lake))
    try:
        _update(lake)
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
    **settings: str,
) -> tuple[Connection, Snapshot]:
    """A connection that shows the lake now, or for one run, as of some time, or for some jobs."""
    if run is not None and as_of is not None:
        raise UsageError("give a run or a time, not both")
    take_snapshot = partial(
        Snapshot.of, lake, run, None if as_of is None else parse_moment(as_of), jobs
    )
    if run is not None or as_of is not None or jobs:
        connection = new_connection(**settings)
        return connection, _in_memory(connection, take_snapshot)
    with ThreadPoolExecutor(1) as background:
        starting = background.submit(new_connection, **settings)  # as slow as reading a large lake
        snapshot = take_snapshot()
    return starting.result(), attach(starting.result(), snapshot)


def connect_the_project(lake: Lake, **settings: str) -> tuple[Connection, Snapshot]:
    """A connection that shows only the jobs that a config declares."""
    connection, snapshot = connect(lake, None, None, (), **settings)
    if snapshot.has_one_offs:
        snapshot = _in_memory(connection, lambda: Snapshot.of(lake).for_the_project)
    return connection, snapshot


def attach(connection: Connection, snapshot: Snapshot) -> Snapshot:
    """Make the present lake the connection's default database. Gives the state that it shows."""
    lake = snapshot.lake
    if not _attach_if_current(connection, snapshot):
        _detach(connection)
        with suppress(LakeError):
            refresh(lake)
        if not _attach_if_current(connection, snapshot):
            # The lake is read-only or full, or has moved on again.
            snapshot = _in_memory(connection, partial(Snapshot.of, lake))
    snapshot.warn_of_damage()
    for name, why in snapshot.outdated_models().items():
        lake.warn(f"{name} is out of date: {why}")
    return snapshot
