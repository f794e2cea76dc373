"""Where an export goes: a folder or a bucket. A file is named by its path below that."""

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


def _schemas(lake: Lake) -> list[str]:
    return [*lake.pipeline_names(), PROJECT_SCHEMA]


def _table_folders(lake: Lake) -> list[str]:
    """The folders at the top that an export can have."""
    return [*_schemas(lake), *builtin.lake_tables()]


def _metadata(source: Path | pa.BufferReader) -> Mapping[bytes, bytes]:
    """What a Parquet file says of itself. Nothing, if it is damaged or of another kind."""
    with suppress(OSError, pa.ArrowException):
        return read_metadata(source).metadata or {}
    return {}


@dataclass
class Folder:
    lake: Lake
    shown: str
    root: Path
    _marks: dict[str, str | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """As the lake knows it."""
        return self.lake.input_name(self.root)

    @property
    def way_to_the_lake(self) -> str:
        """Relative, so that a project can move with its lake and its export."""
        return os.path.relpath(self.lake.root, self.root)

    def lake_at(self, way: str) -> Lake:
        return Lake((self.root / way).resolve())

    def clear_drafts(self) -> None:
        """Those of an export that was killed."""
        for schema in ("", *_schemas(self.lake)):
            for draft in (self.root / schema).glob(DRAFTS):
                draft.unlink(missing_ok=True)

    def files(self) -> list[str]:
        """The Parquet files in the places that an export can have."""
        found = list(self.root.glob("*.parquet"))
        for folder in map(self.root.joinpath, _table_folders(self.lake)):
            found += [*folder.glob("*.parquet"), *folder.glob("*/*.parquet")]
        return [str(path).removeprefix(f"{self.root}/") for path in found if path.is_file()]

    def metadata(self, file: str) -> Mapping[bytes, bytes]:
        return _metadata(self.root / file)

    def mark(self, file: str) -> str | None:
        """What tells that a file is still as it was written. None if it is absent."""
        if file not in self._marks:
            path = f"{self.root}/{file}"
            self._marks[file] = checksum(path) if os.path.isfile(path) else None
        return self._marks[file]

    def put(self, file: str, write: Write) -> None:
        """The draft is not in a table's folder, all of which readers may read."""
        target, schema = check_target(self.lake, self.root / file), file.partition("/")[0]
        is_of_the_lake = schema.removesuffix(".parquet") in builtin.lake_tables()
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target, self.root / ("" if is_of_the_lake else schema)) as draft:
                write(draft)
                self._marks[file] = checksum(draft)
        except OSError as error:
            raise GridlakeError(f"cannot write {target}: {error.strerror or error}") from error

    def delete(self, file: str) -> None:
        (self.root / file).unlink(missing_ok=True)
        with suppress(OSError):  # they hold more
            for folder in Path(file).parents[:-1]:
                (self.root / folder).rmdir()


@dataclass
class Prefix:
    lake: Lake
    bucket: Bucket
    prefix: str  # empty, or ending in a slash
    _listed: dict[str, Listed] | None = None

    @property
    def name(self) -> str:
        return f"{self.bucket.root}/{self.prefix}".removesuffix("/")

    @property
    def shown(self) -> str:
        return self.name

    @property
    def way_to_the_lake(self) -> str:
        return str(self.lake.root)

    def lake_at(self, way: str) -> Lake:
        return Lake(Path(way))

    @property
    def _objects(self) -> dict[str, Listed]:
        if self._listed is None:
            listed = self.bucket.listing(self.prefix.removesuffix("/"), recursive=True).objects
            self._listed = {each.key.removeprefix(self.prefix): each for each in listed}
        return self._listed

    def clear_drafts(self) -> None:
        """An upload that is cut off leaves no object."""

    def files(self) -> list[str]:
        folders = tuple(f"{name}/" for name in _table_folders(self.lake))
        found = (file for file in self._objects if file.endswith(".parquet"))
        return [file for file in found if "/" not in file or file.startswith(folders)]

    def metadata(self, file: str) -> Mapping[bytes, bytes]:
        """A Parquet file ends with its metadata, the length of that, and four more bytes."""
        listed = self._objects[file]
        if listed.size < 12 or not (end := self.bucket.tail(listed, 8)).endswith(b"PAR1"):
            return {}
        footer = self.bucket.tail(listed, int.from_bytes(end[:4], "little") + 12)
        return _metadata(pa.BufferReader(footer))

    def mark(self, file: str) -> str | None:
        return self._objects[file].etag if file in self._objects else None

    def put(self, file: str, write: Write) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            write(draft := Path(scratch, "draft.parquet"))
            self.bucket.upload(draft, self.prefix + file)
        self._listed = None  # not every store gives one ETag for an upload and in a listing

    def delete(self, file: str) -> None:
        self.bucket.delete(self.prefix + file)


Destination = Folder | Prefix


def destination_of(lake: Lake, to: str | Path) -> Destination:
    if buckets.is_url(to):
        bucket, key = Bucket.and_key(str(to))
        return Prefix(lake, bucket, f"{key}/" if key else "")
    return Folder(lake, str(to), check_target(lake, Path(to)))
