"""Replacing one layer of a GeoPackage, which is a SQLite database, and keeping all else in it."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gridlake.base.errors import GridlakeError
from gridlake.lake.result_files import replacing_output

LAYER = "regions"
DESCRIPTION = "Written by gridlake"  # tells our layer from a user's layer of the same name


def _table_names(database: sqlite3.Connection) -> set[str]:
    """In lower case, because SQLite takes `Regions` for `regions`."""
    rows = database.execute("select lower(name) from sqlite_master where type in ('table', 'view')")
    return {name for (name,) in rows}


def _require_ours_to_change(package: sqlite3.Connection) -> None:
    tables = _table_names(package)
    if "gpkg_contents" not in tables:
        raise OSError("it is no GeoPackage; delete it, or choose another file")
    ours = "select 1 from gpkg_contents where table_name = ? and description = ?"
    if LAYER in tables and not package.execute(ours, (LAYER, DESCRIPTION)).fetchall():
        raise OSError(
            f"its layer '{LAYER}' is not described as '{DESCRIPTION}'; rename or delete that "
            "layer, or choose another file"
        )


def _version(package: sqlite3.Connection) -> object:
    """A value that changes whenever another program writes to the file."""
    return package.execute("pragma data_version").fetchall()


def _copy(source: sqlite3.Connection, destination: sqlite3.Connection) -> None:
    """Overwrite a database in one transaction."""

    def stop_if_locked(status: int, _remaining: int, _total: int) -> None:
        if status == sqlite3.SQLITE_BUSY:  # Python would try again for ever
            raise OSError("another program has locked it")

    source.backup(destination, progress=stop_if_locked)


@contextmanager
def _changing_a_copy(target: Path) -> Iterator[Path]:
    """Give a copy of a GeoPackage, and then put that copy's content back.

    SQLite copies both ways. A copy of the bytes would miss the edits in a -wal file, and a rename
    would leave that file, and any program that has the GeoPackage open, with the old database.
    """
    with (
        closing(sqlite3.connect(target)) as package,
        tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder,
    ):
        version, draft = _version(package), Path(folder, "draft.gpkg")
        _require_ours_to_change(package)
        with closing(sqlite3.connect(draft)) as copy:
            _copy(package, copy)
        yield draft
        with closing(sqlite3.connect(draft)) as copy:
            if _version(package) != version:
                raise OSError("another program has just changed it; try again")
            # pyogrio starts a new file in place of one that GDAL cannot open.
            if not _table_names(package) <= _table_names(copy):
                raise OSError("GDAL would not keep its other tables; choose another file")
            _copy(copy, package)


@contextmanager
def replacing_layer(target: Path) -> Iterator[Path]:
    """Give a GeoPackage to write `LAYER` to. The target then changes whole or not at all."""
    if target.is_file() and target.stat().st_size:
        try:
            with _changing_a_copy(target) as draft:
                yield draft
        except (OSError, sqlite3.Error) as error:
            raise GridlakeError(f"cannot write {target}: {error}") from error
        return
    with replacing_output(target) as draft:
        yield draft
        # SQLite would apply the journals of a deleted file to the new one.
        for ending in ("-wal", "-shm", "-journal"):
            Path(f"{target}{ending}").unlink(missing_ok=True)
