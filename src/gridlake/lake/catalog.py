"""catalog.duckdb: views of the current runs, rebuilt whenever it is not what the folders say."""

import logging
import os
import shutil
import tempfile
from contextlib import nullcontext, suppress

import duckdb

from gridlake.db.connection import Connection, new_connection
from gridlake.db.quoting import literal
from gridlake.errors import LakeError
from gridlake.lake.disk import flush, replacing
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake

log = logging.getLogger("gridlake")

CATALOG = "catalog.duckdb"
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
        return connection.execute("from internal.built").fetchall() == [(snapshot.fingerprint(),)]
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
            snapshot.create_views(connection)
            connection.execute("checkpoint")
        finally:
            _detach(connection)
        with lake.workspace() as folder, replacing(lake.root / CATALOG, folder) as draft:
            shutil.copyfile(built, draft)
            # A log left by someone who opened the old catalog for writing would be replayed.
            (lake.root / f"{CATALOG}.wal").unlink(missing_ok=True)
    flush(lake.root)


def refresh(lake: Lake, borrowed: Connection | None = None) -> None:
    """Bring the catalog up to date. Lending a connection saves starting another DuckDB."""
    connect = nullcontext(borrowed) if borrowed else new_connection()
    try:
        with connect as connection, lake.writing(), lake.lock("catalog"):
            snapshot = Snapshot.of(lake)
            if not _attach_if_current(connection, snapshot):
                _rebuild(connection, snapshot)
            _detach(connection)
    except duckdb.Error as error:
        raise LakeError(f"cannot rebuild {lake.root / CATALOG}: {error}") from error


def attach(lake: Lake, connection: Connection) -> None:
    """Make the lake's present state the connection's default database."""
    snapshot = Snapshot.of(lake)
    for name, why in snapshot.outdated_models().items():
        log.warning("%s is out of date: %s", name, why)
    if _attach_if_current(connection, snapshot):
        return
    _detach(connection)
    with suppress(LakeError):
        refresh(lake)
    if not _attach_if_current(connection, snapshot):
        # The lake is read-only or full, or has moved on again: keep the views in memory.
        _detach(connection)
        try:
            Snapshot.of(lake).in_memory(connection)
        except duckdb.Error as error:
            raise LakeError(f"cannot read the lake {lake.root}: {error}") from error


def connect(lake: Lake) -> Connection:
    connection = new_connection()
    attach(lake, connection)
    return connection
