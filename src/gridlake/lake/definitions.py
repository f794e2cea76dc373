"""Filling a DuckDB database with the views that show a snapshot."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import duckdb

from gridlake.db.connection import Connection
from gridlake.db.quoting import literal
from gridlake.graph import builtin, files
from gridlake.graph.model import LAKE_SCHEMA, PROJECT_SCHEMA
from gridlake.lake import models, moments, views
from gridlake.lake.integrity import read_run
from gridlake.lake.snapshot import Snapshot

CATALOG = "catalog.duckdb"
_NOT_IN_RUNS = ("tables", "checksums", "checks", "summary", "notes", "work")


def _rows(names: tuple[str, ...], rows: list[tuple[str | None, ...]]) -> str:
    """A query for rows of text. One JSON string binds far faster than thousands of VALUES."""
    columns = ", ".join(f"line[{place}] as {name}" for place, name in enumerate(names, 1))
    # A path that is not UTF-8 can leave characters in an error that DuckDB would refuse.
    text = json.dumps(rows, ensure_ascii=False).encode(errors="replace").decode()
    lines = f"""unnest(from_json({literal(text)}, '[["varchar"]]'))"""
    return f"select {columns} from (select {lines} as line)"


def _builtin_views(snapshot: Snapshot) -> Iterator[str]:
    current: list[Any] = [
        (run.run_id, run.pipeline, run.job, run.input) for run in snapshot.current
    ]
    names: tuple[str, ...] = ("run_id", "pipeline", "job", "input")
    yield f"create view internal.current_runs as {_rows(names, current)}"
    inputs: list[Any] = [
        (
            *(each.current.run_id if each.current else None, each.pipeline, each.job, each.input),
            *(each.state, each.error, moments.as_iso(each.since)),
        )
        for each in snapshot.inputs
    ]
    yield f"create view internal.inputs as {_rows((*names, 'state', 'error', 'since'), inputs)}"
    yield f"create view internal.built as select '{snapshot.fingerprint}'"
    for table in builtin.tables(LAKE_SCHEMA).values():
        yield views.create(table, table.query or table.no_rows(), bind=False)
    for pipeline in files.pipelines():
        runs = [run for run in snapshot.current if run.pipeline == pipeline]
        if runs:
            yield from views.stamp_macros(pipeline, runs)
        for table in builtin.tables(pipeline).values():
            query = views.over_runs(snapshot.lake, table, runs)
            yield views.create(table, query, bind=table.stored and bool(runs))
    for file, error in builtin.broken().items():
        yield views.failing(file, str(error))


def _earlier_manifests(connection: Connection, snapshot: Snapshot) -> set[str]:
    """Copy the manifests that the last catalog had, so that only new ones need reading."""
    path = snapshot.lake.root / CATALOG
    if not path.exists():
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


def create(connection: Connection, snapshot: Snapshot) -> None:
    """Fill the connection's default database, which must be empty."""
    schemas = (files.INTERNAL, *files.pipelines(), PROJECT_SCHEMA)
    manifests = (files.ROOT / files.INTERNAL / "manifests.sql").read_text("utf-8")
    statements = [*(f"create schema {name}" for name in schemas), manifests]
    connection.execute("\n;".join(["begin", *statements, *_builtin_views(snapshot), "commit"]))
    _fill_manifests(connection, snapshot)
    for entry in snapshot.models.values():
        problem = entry.error
        if entry.model:
            rows = models.rows_of(snapshot.lake, entry.model, entry.part)
            try:
                connection.execute(views.create(entry.model, rows))
                continue
            except duckdb.Error as error:  # its Parquet file is damaged, say
                problem = f"{entry.source.path}: {error}"
        connection.execute(views.failing(entry.source, problem or ""))


def in_memory(connection: Connection, snapshot: Snapshot) -> None:
    """Make the views the connection's default database, without touching the catalog."""
    connection.execute("attach ':memory:' as lake; use lake")
    create(connection, snapshot)
