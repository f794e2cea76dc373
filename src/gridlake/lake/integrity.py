"""Reading one run's folder, and checking that its files are still as they were written.

A run's *damage* is a message that says what is wrong with it, or None if nothing is. Its *parts*
are its Parquet files, whose sizes and checksums are in its manifest.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import duckdb

from gridlake.base.connection import borrowed
from gridlake.base.disk import checksum, read_with_time
from gridlake.base.errors import LakeError
from gridlake.lake import definitions, views
from gridlake.lake.records import (
    MANIFEST,
    Ledger,
    Manifest,
    Timestamp,
    run_key,
    start_of_run,
    timestamp_of,
)
from gridlake.lake.store import Lake


@dataclass
class RunFolder:
    """A run as it is found on the disk."""

    run_id: str
    path: str
    manifest: Manifest | None  # None if it cannot be read
    damage: str | None = None
    manifest_mtime_ns: int = 0  # at this time its parts were known to be sound

    @property
    def succeeded(self) -> bool:
        """Whether the run succeeded.

        If its manifest is unreadable, it counts as failed only if its folder holds nothing else.
        """
        if self.manifest:
            return self.manifest.status == "ok"
        try:
            names = os.listdir(self.path)
        except OSError:
            return True
        return any(name != MANIFEST for name in names)

    @property
    def published_at(self) -> Timestamp:
        """When the run finished, but not before its id says that it started."""
        started = start_of_run(self.run_id)
        if self.manifest is None:
            return started
        return max(started, timestamp_of(datetime.fromisoformat(self.manifest.finished_at)))


def read_run(lake: Lake, pipeline: str, run_id: str) -> RunFolder | None:
    """Read a run's manifest, without checking its parts. Returns None for a copy of another run."""
    path = f"{lake.root}/{pipeline}/{run_id}"
    try:
        data, mtime_ns = read_with_time(f"{path}/{MANIFEST}")
        manifest = Manifest.parse(data)
    except OSError as error:
        if not os.path.exists(path):
            return RunFolder(run_id, path, None, "it is gone")
        return RunFolder(run_id, path, None, f"{MANIFEST} cannot be read ({error.strerror})")
    except ValueError as error:
        return RunFolder(run_id, path, None, f"{MANIFEST} {error}")
    if (manifest.pipeline, manifest.run_id) == (pipeline, run_id):
        return RunFolder(run_id, path, manifest, None, mtime_ns)
    if not os.path.isdir(f"{lake.root}/{manifest.pipeline}/{manifest.run_id}"):
        return RunFolder(run_id, path, None, f"{MANIFEST} is that of another run")
    lake.warn(f"ignoring {path}, which is a copy of the run {manifest.run_id}")
    return None


def _decodes(path: str, run: Manifest) -> bool:
    """Whether every value of a part can be read, and every row names its run."""
    rows = views.read_parquet([path])
    query = f"select bool_and([run_id, job, input] = ?), max(hash(columns(*))) from {rows}"
    try:
        with borrowed() as connection:
            [(is_of_the_run, *_)] = connection.execute(query, [list(run.stamp)]).fetchall()
    except (duckdb.Error, UnicodeError, MemoryError):
        return False
    return is_of_the_run is not False  # it is None for a part with no rows


def _content_damage(run: RunFolder, manifest: Manifest, part: str) -> str | None:
    """Read one part in full, and return its damage. Format 1 has no checksums to go by."""
    if manifest.format_version == 1:
        return None if _decodes(f"{run.path}/{part}", manifest) else f"{part} cannot be decoded"
    is_same = checksum(f"{run.path}/{part}") == manifest.checksums.get(part)
    return None if is_same else f"{part} does not match its checksum"


def part_damage(lake: Lake, run: RunFolder, to_read: Collection[str] = ()) -> str | None:
    """Return what is wrong with a run's parts, or None. The tables `to_read` are read in full.

    Of the others, a part is read only if it is newer than the manifest, as it is when a program
    has written to it. So every command notices such a change, and only `verify` a decaying disk.
    """
    if run.manifest is None:
        return run.damage
    if run.manifest.tables and (lost := definitions.damage_of(lake, run.manifest)):
        return lost
    any_newer = False
    for table, sizes in run.manifest.tables.items():
        for name, size in sizes.items():
            part = f"{table}/{name}"
            try:
                status = os.stat(f"{run.path}/{part}")
                if status.st_size != size:
                    return f"{part} has changed size"
                is_newer = status.st_mtime_ns > run.manifest_mtime_ns
                any_newer |= is_newer
                must_read = is_newer or table in to_read
                if must_read and (damage := _content_damage(run, run.manifest, part)):
                    return damage
            except (OSError, ValueError) as error:
                return f"{part} cannot be read ({getattr(error, 'strerror', error)})"
    if any_newer and not lake.dry_run:  # they were only copied
        with suppress(OSError):  # touch the manifest, so that they need not be read next time
            os.utime(f"{run.path}/{MANIFEST}")
    return None


def full_damage(lake: Lake, run: RunFolder) -> str | None:
    """Read all of a run's parts in full, and return what is wrong with them, or None."""
    return part_damage(lake, run, run.manifest.tables if run.manifest else ())


def with_damage(lake: Lake, ledger: Ledger, pipeline: str, run: RunFolder) -> RunFolder:
    """Set a run's `damage`, as far as that is recorded or quick to find, and return the run."""
    name = run_key(pipeline, run.run_id)
    known = ledger.damaged.get(name) or lake.unrecorded_damage.get(name)
    run.damage = run.damage or known or part_damage(lake, run)
    return run


def readable_run(lake: Lake, pipeline: str, run_id: str) -> Manifest:
    """Return a run's manifest, current or not. Raises LakeError if its tables cannot be read."""
    run = read_run(lake, pipeline, run_id)
    if run is None or not os.path.exists(run.path):
        raise LakeError(f"the lake has no run {run_id}; it may have been pruned")
    if damage := with_damage(lake, lake.ledger(), pipeline, run).damage:
        raise LakeError(damage_message(run_id, damage))
    if run.manifest is None or not run.manifest.tables:
        raise LakeError(f"the run {run_id} has no tables, because it failed; --debug keeps them")
    return run.manifest


def damage_message(run_id: str, damage: str) -> str:
    """Return the message that tells a user of a run's damage, and how to mend it."""
    return (
        f"the run {run_id} is damaged: {damage}. To mend that, run its input again, or restore "
        "its folder and run `gridlake verify`, or retire the input with `gridlake forget`"
    )
