"""Connecting to a lake, and keeping its catalog up to date.

The *catalog*, catalog.duckdb, is a DuckDB file with a view of each table over the current runs. It
holds the fingerprint of the snapshot that it was built from, and is rebuilt once that is outdated.
If it cannot be written, or only a part of the lake is wanted, the same views are made in memory.

A connection has the views as its database `lake`. While new ones are built, the old catalog is
attached as `earlier`, so that rows can be copied from it.
"""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import duckdb

from gridlake.base.connection import Connection, borrowed, new_connection
from gridlake.base.disk import flush, replacing
from gridlake.base.errors import LakeError, UsageError
from gridlake.lake import contents, debug_tables, template, verify
from gridlake.lake.index import MANY_RUNS
from gridlake.lake.records import parse_timestamp
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake

CATALOG = "catalog.duckdb"


def show_in_memory(connection: Connection, snapshot: Snapshot) -> None:
    """Make a snapshot's views in memory, as the default database. The catalog is only read."""
    _attach_as_earlier(connection, snapshot.lake)
    pipelines = snapshot.pipelines
    template.open_in_memory(connection, template.additions(pipelines.values(), pipelines.keys()))
    contents.fill(connection, snapshot)
    connection.execute("detach database if exists earlier")


def _detach(connection: Connection) -> None:
    """Detach the databases `lake` and `earlier`, if the connection has them."""
    with suppress(duckdb.Error):  # there is a transaction only if making the views failed
        connection.execute("rollback")
    connection.execute(
        "use memory; detach database if exists lake; detach database if exists earlier"
    )


def _attach(connection: Connection, lake: Lake) -> str | None:
    """Make the catalog the default database. Returns its fingerprint, or None if it is unusable."""
    fingerprint = template.attach_to_read(connection, lake.root / CATALOG, "lake")
    if fingerprint:
        connection.execute("use lake")
    return fingerprint


def _attach_as_earlier(connection: Connection, lake: Lake) -> str | None:
    """Attach the catalog for a new one to copy from. Returns its fingerprint, as `_attach` does."""
    return template.attach_to_read(connection, lake.root / CATALOG, "earlier")


def _rebuild(connection: Connection, snapshot: Snapshot) -> None:
    """Write a new catalog aside and swap it in, so that readers of the old one carry on."""
    lake = snapshot.lake
    # Macros slow each opening of the file, so only a built-in that has runs gets its own.
    with_runs = {run.pipeline for run in snapshot.current}
    additions = template.additions(snapshot.pipelines.values(), with_macros=with_runs)
    # Not in the lake, because DuckDB cannot write a database whose path holds a question mark.
    with tempfile.TemporaryDirectory() as outside:
        built = Path(outside, CATALOG)
        try:
            template.open_in_file(connection, additions, built)
            contents.fill(connection, snapshot)
            connection.execute("checkpoint")
        finally:
            _detach(connection)
        with lake.workspace() as folder, replacing(lake.root / CATALOG, folder) as draft:
            shutil.copyfile(built, draft)
            # A log left by someone who opened the old catalog for writing would be replayed.
            (lake.root / f"{CATALOG}.wal").unlink(missing_ok=True)
    flush(lake.root)


def _update(lake: Lake, memory: int | None, has_new_runs: bool = False) -> None:
    """Rebuild the catalog, under its lock, unless it already shows the present lake."""
    with borrowed(memory=memory) as connection, lake.writing(), lake.lock("catalog"):
        snapshot = Snapshot.of(lake)
        snapshot.warn_of_damage()
        if has_new_runs and len(snapshot.runs) < MANY_RUNS:
            _rebuild(connection, snapshot)  # opening the last catalog would cost more than it saves
        elif _attach_as_earlier(connection, lake) != snapshot.fingerprint:
            _rebuild(connection, snapshot)
        else:
            _detach(connection)


def refresh(lake: Lake, memory: int | None = None, has_new_runs: bool = False) -> None:
    """Bring the catalog up to date. `memory` is the number of bytes that may be used for data.

    A caller that `has_new_runs` knows that the catalog is out of date.
    """
    try:
        _update(lake, memory, has_new_runs)
        return
    except duckdb.Error:
        pass  # filling a catalog reads each table's first file, which may have decayed unseen
    verify.record(lake, verify.all_runs(lake))
    try:
        _update(lake, memory)
    except duckdb.Error as error:
        raise LakeError(f"cannot rebuild {lake.root / CATALOG}: {error}") from error


def _show_in_memory_with_retries(
    connection: Connection, take_snapshot: Callable[[], Snapshot]
) -> Snapshot:
    """Take a snapshot, show it in memory and return it.

    If that fails, try a new snapshot: after any prune, and once after looking for damaged runs.
    """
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
        # Filling a catalog reads each table's first file, which may have decayed unseen.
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
    """Return a new connection that shows the lake, and the snapshot that it shows.

    That is the present lake, or one `run`, or the lake `as_of` some time, or some `jobs`.
    """
    if run is not None and as_of is not None:
        raise UsageError("give a run or a time, not both")
    moment = None if as_of is None else parse_timestamp(as_of)
    take_snapshot = partial(Snapshot.of, lake, run, moment, jobs)
    if run is not None or as_of is not None or jobs:
        connection = new_connection(memory, **settings)
        snapshot = _show_in_memory_with_retries(connection, take_snapshot)
        if run is not None:
            debug_tables.show(connection, snapshot)
        return connection, snapshot

    def open_catalog() -> tuple[Connection, str | None]:
        connection = new_connection(memory, **settings)
        return connection, _attach(connection, lake)

    with ThreadPoolExecutor(1) as background:
        opening = background.submit(open_catalog)  # while the lake is read
        snapshot = take_snapshot()
    connection, attached = opening.result()
    return connection, attach(connection, snapshot, memory, attached)


def connect_as_owner(
    lake: Lake, owner: str | None, memory: int, **settings: str
) -> tuple[Connection, Snapshot]:
    """Like `connect`, but show the lake as one config or flow sees it."""
    connection, snapshot = connect(lake, None, None, (), memory, **settings)
    if snapshot.seen_by(owner) is not snapshot:
        snapshot = _show_in_memory_with_retries(
            connection, lambda: Snapshot.of(lake).seen_by(owner)
        )
    return connection, snapshot


def attach(
    connection: Connection,
    snapshot: Snapshot,
    memory: int | None = None,
    attached: str | None = None,
) -> Snapshot:
    """Make the present lake the connection's default database, and return the snapshot shown.

    The catalog is rebuilt if it is out of date. `attached` is the fingerprint of the catalog that
    the connection has already.
    """
    lake = snapshot.lake

    def attach_and_compare() -> bool:
        """Attach the catalog afresh, and return whether it was built from the snapshot."""
        _detach(connection)
        return _attach(connection, lake) == snapshot.fingerprint

    if attached != snapshot.fingerprint and not attach_and_compare():
        _detach(connection)
        with suppress(LakeError):
            refresh(lake, memory)
        if not attach_and_compare():  # the lake is read-only or full, or has moved on again
            snapshot = _show_in_memory_with_retries(connection, partial(Snapshot.of, lake))
    snapshot.warn_of_damage()
    for name, why in snapshot.outdated_models().items():
        lake.warn(f"{name} is out of date: {why}")
    return snapshot
