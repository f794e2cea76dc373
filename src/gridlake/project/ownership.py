"""Whose files the destination of an export holds, so that gridlake replaces only its own.

Each exported file has a *signature* in its Parquet metadata, so its lake knows it even if the
lake's *record* of the export is lost. That record, in the lake's `.exports/`, spares the lake from
reading and writing those files again, and tells where a file that is now damaged was its own.

The *owner* of an export is the config or flow that keeps it current; `gridlake export` has none.
A *foreign* file is one that gridlake did not write in that place.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gridlake.base.disk import replacing
from gridlake.base.errors import GridlakeError, LakeError
from gridlake.lake.records import digest
from gridlake.project.destinations import Destination, Metadata

# Keys in an exported file's Parquet metadata.
STATE_KEY = "gridlake_state"
SIGNATURE_KEY = "gridlake_export"


class ForeignExportError(GridlakeError):
    """The destination holds the export of another lake."""


@dataclass(frozen=True)
class Signature:
    """Which lake wrote an exported file, and for whom. The file holds these fields as JSON."""

    lake: str  # its id
    owner: str  # a digest of the config or flow whose export it is; empty for `gridlake export`
    file: str  # its own name, so that a copy of it is no part of the export
    # The path from the destination to the lake tells the lake from a copy of it. Readers of the
    # export get only its digest, since it is a local path. Format 4 signed with the path itself.
    way_digest: str = ""
    way_to_the_lake: str = ""


def _signature_in(metadata: Metadata) -> Signature | None:
    with suppress(KeyError, ValueError, TypeError):
        return Signature(**json.loads(metadata[SIGNATURE_KEY.encode()]))
    return None


def _read_json(path: Path) -> dict[str, Any]:
    """Return a file's JSON object, or an empty one if the file is absent or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _write_json(path: Path, content: Mapping[str, object]) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(json.dumps(content))


@dataclass
class DestinationFiles:
    """The files of a destination, as one config, flow or command of a lake finds them.

    The sets are empty until `classify` fills them.
    """

    destination: Destination
    owner: str | None
    owned: set[str] = field(default_factory=set)  # written for this owner
    shared: set[str] = field(default_factory=set)  # written by this lake, for another owner
    foreign: set[str] = field(default_factory=set)
    # Those of `owned` that only the record vouches for. They are written again, but never deleted.
    unreadable: set[str] = field(default_factory=set)

    @cached_property
    def _signature(self) -> Signature:
        """This lake's and this owner's signature, without the name of a file."""
        owner = digest(self.owner) if self.owner else ""
        path_digest = digest(self.destination.lake_path)
        return Signature(self.destination.lake.id, owner, file="", way_digest=path_digest)

    def signature_for(self, file: str) -> str:
        """Return the signature to write into a file, as JSON."""
        fields = vars(self._signature) | {"file": file}
        del fields["way_to_the_lake"]
        return json.dumps(fields)

    @property
    def _records_folder(self) -> Path:
        return self.destination.lake.root / ".exports"

    @property
    def _record_path(self) -> Path:
        """Its name depends on where the lake lies, so that a copy trusts no copied record."""
        key = {
            "lake": self._signature.lake,
            "way_to_the_lake": self.destination.lake_path,
            "owner": self._signature.owner,
            "file": "",
        }
        return self._records_folder / f"{digest(self.destination.name, json.dumps(key))}.json"

    def _legacy_record(self) -> dict[str, Any]:
        """Return the record from before format 4, when files were not signed."""
        return _read_json(self._records_folder / f"{digest(self.destination.name)}.json")

    @cached_property
    def record(self) -> dict[str, list[str]]:
        """The version of each exported file's rows and the file's checksum, by its name.

        A table's folder, whose name ends in a slash, has a version too.
        """
        return _read_json(self._record_path)

    def save_record(self) -> None:
        """Write `record` to the lake."""
        _write_json(self._record_path, self.record)

    @property
    def _lake_paths_file(self) -> Path:
        return self._records_folder / "ways.json"

    @cached_property
    def _lake_paths(self) -> dict[str, str]:
        """Each path to the lake that it has signed with, by its digest."""
        return _read_json(self._lake_paths_file)

    def save_lake_path(self) -> None:
        """Note where the lake lies, so that it knows the files that it signs after it has moved."""
        if self._signature.way_digest not in self._lake_paths:
            self._lake_paths[self._signature.way_digest] = self.destination.lake_path
            with suppress(OSError):  # a read-only lake can be exported too
                _write_json(self._lake_paths_file, self._lake_paths)

    def has_version(self, file: str, version: str) -> bool:
        """Return whether a file or a folder was written at a version, and a file is still so."""
        recorded_version, recorded_checksum = self.record.get(file, ("", ""))
        if recorded_version != version:
            return False
        return file.endswith("/") or self.destination.checksum(file) == recorded_checksum

    def _is_of_this_lake(self, signature: Signature) -> bool:
        """Whether this lake made a signature, here or where it lay before it was moved."""
        if signature.lake != self._signature.lake:
            return False
        if signature.way_digest == self._signature.way_digest:
            return True
        old_path = signature.way_to_the_lake or self._lake_paths.get(signature.way_digest)
        if old_path is None:  # this lake has never lain there, so a copy of it wrote the file
            return False
        # Either the lake has moved, or this is a copy and the original is still at the old path.
        try:
            old_lake = self.destination.lake_at(old_path)
            if old_lake.root == self.destination.lake.root:
                return True
            return old_lake.ledger().id != signature.lake
        except (LakeError, OSError):
            return True

    def classify(self) -> None:
        """Sort the files into the sets. Raises ForeignExportError if one is another lake's."""
        legacy_files = self._legacy_record()
        for file in self.destination.files():
            if file in self.record and self.destination.checksum(file) == self.record[file][1]:
                self.owned.add(file)
            else:
                self._classify_by_metadata(file, legacy_files)

    def _classify_by_metadata(self, file: str, legacy_files: Collection[str]) -> None:
        metadata = self.destination.metadata(file)
        if metadata is None:
            if file in self.record:
                self.owned.add(file)
                self.unreadable.add(file)
            else:
                self.foreign.add(file)
            return
        signature = _signature_in(metadata)
        if signature is None:
            # Until format 4 files were not signed, and `gridlake export` kept no record of them.
            if STATE_KEY.encode() in metadata and (file in legacy_files or not self.owner):
                self.owned.add(file)
            else:
                self.foreign.add(file)
        elif signature.file != file:
            self.foreign.add(file)
        elif not self._is_of_this_lake(signature):
            raise ForeignExportError(
                f"it is the export of another lake, which wrote {file}. To take it over, "
                "delete or move its files"
            )
        elif signature.owner == self._signature.owner or file in self.record:
            self.owned.add(file)
        else:
            self.shared.add(file)

    def first_alteration(self) -> str | None:
        """Describe the first file that is not as the export left it, or return None if all are."""
        record = self.record or self._legacy_record()
        checksums = {
            file: checksum for file, (_, checksum) in record.items() if not file.endswith("/")
        }
        if not checksums:
            return "the lake's record of its files is lost"
        for file, recorded in checksums.items():
            actual = self.destination.checksum(file)
            if actual != recorded:
                return f"{file} {'has been changed' if actual else 'is missing'}"
        folders = tuple(name for name in record if name.endswith("/"))
        for file in self.destination.files():
            if file.startswith(folders) and file not in checksums:
                return f"{file} has been added"
        return None
