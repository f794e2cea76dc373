"""Where an export goes: a local folder, or a prefix in a bucket.

Both kinds of *destination* have the same methods. They name a file by its path below the
destination, such as `peel/rounds.parquet`.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import read_metadata

from gridlake.base import buckets
from gridlake.base.buckets import Bucket, Listed
from gridlake.base.disk import DRAFTS, checksum, replacing
from gridlake.base.errors import GridlakeError
from gridlake.lake.result_files import check_target
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import PROJECT_SCHEMA

Write = Callable[[Path], None]
Metadata = Mapping[bytes, bytes]


def _schemas(lake: Lake) -> list[str]:
    """Return the schemas whose tables an export puts in a folder of that name."""
    return [*lake.pipeline_names(), PROJECT_SCHEMA]


def _table_folders(lake: Lake) -> list[str]:
    """Return the folders that an export can have at its top."""
    return [*_schemas(lake), *builtin.lake_tables()]


def _read_metadata(source: Path | pa.BufferReader) -> Metadata | None:
    """Return a Parquet file's metadata, or None if it is damaged or of another kind."""
    with suppress(OSError, pa.ArrowException):
        return read_metadata(source).metadata or {}
    return None


@dataclass
class Folder:
    """A local folder as the destination of an export."""

    lake: Lake
    display_name: str  # as the user gave it, for messages
    root: Path
    _checksums: dict[str, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name under which the lake knows the destination."""
        return self.lake.input_name(self.root)

    @property
    def lake_path(self) -> str:
        """The path from here to the lake. It is relative, so that both can move with a project."""
        return os.path.relpath(self.lake.root, self.root)

    def lake_at(self, lake_path: str) -> Lake:
        """Return the lake that a `lake_path` leads to from here."""
        return Lake((self.root / lake_path).resolve())

    def clear_drafts(self) -> None:
        """Delete the half-written files of an export that was killed."""
        for schema in ("", *_schemas(self.lake)):
            for draft in (self.root / schema).glob(DRAFTS):
                draft.unlink(missing_ok=True)

    def files(self) -> list[str]:
        """Return the Parquet files in the places that an export can have."""
        paths = list(self.root.glob("*.parquet"))
        for name in _table_folders(self.lake):
            folder = self.root / name
            paths += [*folder.glob("*.parquet"), *folder.glob("*/*.parquet")]
        return [str(path).removeprefix(f"{self.root}/") for path in paths if path.is_file()]

    def metadata(self, file: str) -> Metadata | None:
        """Return a file's Parquet metadata, or None if it cannot be read as Parquet."""
        return _read_metadata(self.root / file)

    def checksum(self, file: str) -> str | None:
        """Return a file's checksum, or None if it is absent. Each file is read only once."""
        if file not in self._checksums:
            path = f"{self.root}/{file}"
            self._checksums[file] = checksum(path) if os.path.isfile(path) else None
        return self._checksums[file]

    def put(self, file: str, write: Write) -> None:
        """Have `write` fill a draft, and rename that to `file`.

        The draft is not in a table's folder, since readers may read all that lies there.
        """
        target = check_target(self.lake, self.root / file)
        top = file.partition("/")[0]
        is_a_lake_table = top.removesuffix(".parquet") in builtin.lake_tables()  # it has no schema
        draft_folder = self.root if is_a_lake_table else self.root / top
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target, draft_folder) as draft:
                write(draft)
                self._checksums[file] = checksum(draft)
        except OSError as error:
            raise GridlakeError(f"cannot write {target}: {error.strerror or error}") from error

    def delete(self, file: str) -> None:
        """Delete a file, and the folders below the destination that this leaves empty."""
        (self.root / file).unlink(missing_ok=True)
        with suppress(OSError):  # a folder is not empty
            for folder in Path(file).parents[:-1]:
                (self.root / folder).rmdir()


@dataclass
class BucketPrefix:
    """A prefix in a bucket as the destination of an export."""

    lake: Lake
    bucket: Bucket
    prefix: str  # empty, or ending in a slash
    _listed: dict[str, Listed] | None = None

    @property
    def name(self) -> str:
        """The destination's URL, under which the lake knows it."""
        return f"{self.bucket.root}/{self.prefix}".removesuffix("/")

    @property
    def display_name(self) -> str:
        return self.name

    @property
    def lake_path(self) -> str:
        """The lake's absolute path, since no relative one leads there from a bucket."""
        return str(self.lake.root)

    def lake_at(self, lake_path: str) -> Lake:
        """Return the lake that a `lake_path` leads to."""
        return Lake(Path(lake_path))

    @property
    def _objects(self) -> dict[str, Listed]:
        if self._listed is None:
            objects = self.bucket.listing(self.prefix.removesuffix("/"), recursive=True).objects
            self._listed = {listed.key.removeprefix(self.prefix): listed for listed in objects}
        return self._listed

    def clear_drafts(self) -> None:
        """Do nothing, since an upload that is cut off leaves no object."""

    def files(self) -> list[str]:
        """Return the Parquet files in the places that an export can have."""
        folders = tuple(f"{name}/" for name in _table_folders(self.lake))
        files = (file for file in self._objects if file.endswith(".parquet"))
        return [file for file in files if "/" not in file or file.startswith(folders)]

    def metadata(self, file: str) -> Metadata | None:
        """Return a file's Parquet metadata, or None if it has none. Only its end is fetched."""
        # A Parquet file ends with its metadata, four bytes for the length of that, and PAR1.
        listed = self._objects[file]
        if listed.size < 12:
            return None
        end = self.bucket.tail(listed, 8)
        if not end.endswith(b"PAR1"):
            return None
        length = int.from_bytes(end[:4], "little")
        footer = self.bucket.tail(listed, length + 12)
        return _read_metadata(pa.BufferReader(footer))

    def checksum(self, file: str) -> str | None:
        """Return a file's ETag, or None if it is absent."""
        return self._objects[file].etag if file in self._objects else None

    def put(self, file: str, write: Write) -> None:
        """Have `write` fill a local draft, and upload that as `file`."""
        with tempfile.TemporaryDirectory() as scratch:
            draft = Path(scratch, "draft.parquet")
            write(draft)
            self.bucket.upload(draft, self.prefix + file)
        self._listed = None  # not every store gives the same ETag for an upload and in a listing

    def delete(self, file: str) -> None:
        """Delete a file's object."""
        self.bucket.delete(self.prefix + file)


Destination = Folder | BucketPrefix


def destination_of(lake: Lake, to: str | Path) -> Destination:
    """Return the destination that a path or a URL stands for. Refuses a folder inside the lake."""
    if buckets.is_url(to):
        bucket, key = Bucket.and_key(str(to))
        return BucketPrefix(lake, bucket, f"{key}/" if key else "")
    return Folder(lake, str(to), check_target(lake, Path(to)))
