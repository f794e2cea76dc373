"""catalog.duckdb: views of the current runs, rebuilt whenever it is not what the folders say."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import datetime

import duckdb

from gridlake.db.connection import Connection, new_connection
from gridlake.db.quoting import literal
from gridlake.errors import LakeError, UsageError
from gridlake.lake import definitions, moments, verify
from gridlake.lake.definitions import CATALOG
from gridlake.lake.disk import flush, replacing
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake

_CATALOG_OPTIONS = "storage_version 'v1.0.0', block_size 16384"  # DuckDB 1.x can open this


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
            definitions.create(connection, snapshot)
            connection.execute("checkpoint")
        finally:
            _detach(connection)
        with lake.workspace() as folder, replacing(lake.root / CATALOG, folder) as draft:
            shutil.copyfile(built, draft)
            # A log left by someone who opened the old catalog for writing would be replayed.
            (lake.root / f"{CATALOG}.wal").unlink(missing_ok=True)
    flush(lake.root)


def _update(connection: Connection, lake: Lake) -> None:
    with lake.writing(), lake.lock("catalog"):
        snapshot = Snapshot.of(lake)
        snapshot.warn_of_damage()
        if not _attach_if_current(connection, snapshot):
            _rebuild(connection, snapshot)
        _detach(connection)


def refresh(lake: Lake, borrowed: Connection | None = None) -> None:
    """Bring the catalog up to date. Lending a connection saves starting another DuckDB."""
    with suppress(duckdb.Error), nullcontext(borrowed) if borrowed else new_connection() as first:
        _update(first, lake)
        return
    # Making a view reads the first of its files, which may have decayed unseen.
    verify.record(lake, verify.all_runs(lake))
    try:
        with new_connection() as second:
            _update(second, lake)
    except duckdb.Error as error:
        raise LakeError(f"cannot rebuild {lake.root / CATALOG}: {error}") from error


def _in_memory(connection: Connection, snapshot: Snapshot) -> None:
    _detach(connection)
    try:
        definitions.in_memory(connection, snapshot)
    except duckdb.Error as error:
        hint = "Try again, and then run `gridlake verify`."
        raise LakeError(f"cannot read the lake {snapshot.lake.root}: {error}\n{hint}") from error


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
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(new_connection, **settings)  # as slow as reading a large lake
        snapshot = Snapshot.of(lake, run, None if as_of is None else moments.parse(as_of), jobs)
    connection = starting.result()
    if run is None and as_of is None and not jobs:
        return connection, attach(connection, snapshot)
    _in_memory(connection, snapshot)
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
            snapshot = _present_in_memory(connection, lake)
    snapshot.warn_of_damage()
    for name, why in snapshot.outdated_models().items():
        lake.warn(f"{name} is out of date: {why}")
    return snapshot


def _present_in_memory(connection: Connection, lake: Lake) -> Snapshot:
    while True:
        prunes, snapshot = lake.ledger().prunes, Snapshot.of(lake)
        try:
            _in_memory(connection, snapshot)
            return snapshot
        except LakeError:
            if lake.ledger().prunes == prunes:  # else a file that it needed has just been pruned
                raise
