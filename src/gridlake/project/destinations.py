"""Where an export goes, which is a folder or a bucket, and whose files that holds.

Each exported file is signed in its Parquet metadata, so its lake knows it even if the lake's
record of the export is lost. That record spares the lake from reading and writing those files
again, and tells where a file that is now damaged was its own.
"""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import read_metadata

from gridlake.base import buckets
from gridlake.base.buckets import Bucket, Listed
from gridlake.base.disk import DRAFTS, checksum, replacing
from gridlake.base.errors import GridlakeError, LakeError
from gridlake.lake.records import digest
from gridlake.lake.result_files import check_target
from gridlake.lake.store import Lake
from gridlake.spec import builtin
from gridlake.spec.model import PROJECT_SCHEMA

Write = Callable[[Path], None]
Metadata = Mapping[bytes, bytes]
STATE, SIGNATURE = "gridlake_state", "gridlake_export"


def _schemas(lake: Lake) -> list[str]:
    return [*lake.pipeline_names(), PROJECT_SCHEMA]


def _table_folders(lake: Lake) -> list[str]:
    """The folders at the top that an export can have."""
    return [*_schemas(lake), *builtin.lake_tables()]


def _metadata(source: Path | pa.BufferReader) -> Metadata | None:
    """What a Parquet file says of itself. None if it is damaged or of another kind."""
    with suppress(OSError, pa.ArrowException):
        return read_metadata(source).metadata or {}
    return None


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

    def metadata(self, file: str) -> Metadata | None:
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

    def metadata(self, file: str) -> Metadata | None:
        """A Parquet file ends with its metadata, the length of that, and four more bytes."""
        listed = self._objects[file]
        if listed.size < 12 or not (end := self.bucket.tail(listed, 8)).endswith(b"PAR1"):
            return None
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


class ForeignExportError(GridlakeError):
    """The destination holds the export of another lake."""


@dataclass(frozen=True)
class Signature:
    lake: str  # its id
    owner: str  # a digest of the config or flow whose export it is; empty for `gridlake export`
    file: str  # its own name, so that a copy of it is no part of the export
    # The way from the destination to the lake tells the lake from a copy of it. Readers of the
    # export get only its digest, since it is a local path. Format 4 signed with the way itself.
    way_digest: str = ""
    way_to_the_lake: str = ""


def _signature_in(metadata: Metadata) -> Signature | None:
    with suppress(KeyError, ValueError, TypeError):
        return Signature(**json.loads(metadata[SIGNATURE.encode()]))
    return None


def _read_record(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _write_record(path: Path, record: Mapping[str, object]) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(json.dumps(record))


@dataclass
class DestinationFiles:
    """The files of a destination, as one config, flow or command of a lake finds them."""

    to: Destination
    owner: str | None
    own: set[str] = field(default_factory=set)  # written for this owner
    shared: set[str] = field(default_factory=set)  # written by this lake, for another
    strangers: set[str] = field(default_factory=set)
    # Those of `own` that only the record vouches for. They are written again, but never deleted.
    unreadable: set[str] = field(default_factory=set)

    @cached_property
    def signature(self) -> Signature:
        owner = digest(self.owner) if self.owner else ""
        return Signature(self.to.lake.id, owner, "", digest(self.to.way_to_the_lake))

    def signed(self, file: str) -> str:
        fields = vars(self.signature) | {"file": file}
        del fields["way_to_the_lake"]
        return json.dumps(fields)

    def _record_path(self, *key: str) -> Path:
        return self.to.lake.root / ".exports" / f"{digest(self.to.name, *key)}.json"

    @property
    def _record_key(self) -> str:
        """It holds the way to the lake, so that a copy of the lake trusts no copied record."""
        lake, way, owner = self.signature.lake, self.to.way_to_the_lake, self.signature.owner
        return json.dumps({"lake": lake, "way_to_the_lake": way, "owner": owner, "file": ""})

    @cached_property
    def record(self) -> dict[str, list[str]]:
        """By file: its version and its mark. A table's folder has a version too."""
        return _read_record(self._record_path(self._record_key))

    def save_record(self) -> None:
        _write_record(self._record_path(self._record_key), self.record)

    @property
    def _ways_path(self) -> Path:
        return self.to.lake.root / ".exports" / "ways.json"

    @cached_property
    def _ways(self) -> dict[str, str]:
        """Each way to the lake that it has signed with, by its digest."""
        return _read_record(self._ways_path)

    def save_the_way(self) -> None:
        """Note where the lake lies, so that it knows the files that it signs after it has moved."""
        if self.signature.way_digest not in self._ways:
            self._ways[self.signature.way_digest] = self.to.way_to_the_lake
            with suppress(OSError):  # a read-only lake can be exported too
                _write_record(self._ways_path, self._ways)

    def holds(self, file: str, version: str) -> bool:
        own_version, mark = self.record.get(file, ("", ""))
        return own_version == version and (file.endswith("/") or self.to.mark(file) == mark)

    def _is_of_this_lake(self, theirs: Signature) -> bool:
        if theirs.lake != self.signature.lake:
            return False
        if theirs.way_digest == self.signature.way_digest:
            return True
        way = theirs.way_to_the_lake or self._ways.get(theirs.way_digest)
        if way is None:  # this lake has never lain there, so a copy of it wrote the file
            return False
        try:  # either the lake has moved, or this is a copy of it
            there = self.to.lake_at(way)
            return there.root == self.to.lake.root or there.ledger().id != theirs.lake
        except (LakeError, OSError):
            return True

    def survey(self) -> "DestinationFiles":
        """Sort the files. Raises ForeignExportError if one is another lake's."""
        # Until format 4 files were not signed, and `gridlake export` kept no record of them.
        unsigned = _read_record(self._record_path())
        for file in self.to.files():
            if file in self.record and self.to.mark(file) == self.record[file][1]:
                self.own.add(file)
                continue
            metadata = self.to.metadata(file)
            theirs = _signature_in(metadata or {})
            has_a_state = STATE.encode() in (metadata or {})
            if theirs and theirs.file == file:
                if not self._is_of_this_lake(theirs):
                    raise ForeignExportError(
                        f"it is the export of another lake, which wrote {file}. To take it over, "
                        "delete or move its files"
                    )
                is_own = theirs.owner == self.signature.owner or file in self.record
                (self.own if is_own else self.shared).add(file)
            elif not theirs and has_a_state and (file in unsigned or not self.owner):
                self.own.add(file)
            elif metadata is None and file in self.record:
                self.own.add(file)
                self.unreadable.add(file)
            else:
                self.strangers.add(file)
        return self

    def alteration(self) -> str | None:
        """The first file that is not as the export left it, in words."""
        record = self.record or _read_record(self._record_path())
        files = {file: mark for file, (_, mark) in record.items() if not file.endswith("/")}
        if not files:
            return "the lake's record of its files is lost"
        for file, mark in files.items():
            if (found := self.to.mark(file)) != mark:
                return f"{file} {'has been changed' if found else 'is missing'}"
        folders = tuple(place for place in record if place.endswith("/"))
        for file in self.to.files():
            if file.startswith(folders) and file not in files:
                return f"{file} has been added"
        return None
