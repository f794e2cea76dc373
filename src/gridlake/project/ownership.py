"""Whose files an export's destination holds.

Each exported file is signed in its Parquet metadata, so its lake knows it whatever else is lost.
The lake's record of an export only spares it from reading and writing those files again.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gridlake.base.disk import replacing
from gridlake.base.errors import GridlakeError, LakeError
from gridlake.lake.manifest import digest
from gridlake.project.destinations import Destination

STATE, SIGNATURE = "gridlake_state", "gridlake_export"


class ForeignExportError(GridlakeError):
    """The destination holds the export of another lake."""


@dataclass(frozen=True)
class Signature:
    lake: str  # its id
    way_to_the_lake: str  # which tells the lake from a copy of it
    owner: str  # a digest of the config or flow whose export it is; empty for `gridlake export`
    file: str = ""  # its own name, so that a copy of it is no part of the export


def _read_record(path: Path) -> dict[str, list[str]]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


@dataclass
class Holdings:
    """The files of a destination, as one config, flow or command of a lake finds them."""

    to: Destination
    owner: str | None
    own: set[str] = field(default_factory=set)  # written for this owner
    shared: set[str] = field(default_factory=set)  # written by this lake, for another
    strangers: set[str] = field(default_factory=set)

    @cached_property
    def signature(self) -> Signature:
        return Signature(
            self.to.lake.id, self.to.way_to_the_lake, digest(self.owner) if self.owner else ""
        )

    def signed(self, file: str) -> str:
        return json.dumps(vars(replace(self.signature, file=file)))

    def _record_path(self, *key: str) -> Path:
        return self.to.lake.root / ".exports" / f"{digest(self.to.name, *key)}.json"

    @cached_property
    def record(self) -> dict[str, list[str]]:
        """By file: its version and its mark. A table's folder has a version too."""
        return _read_record(self._record_path(self.signed("")))

    def save_record(self) -> None:
        path = self._record_path(self.signed(""))
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_text(json.dumps(self.record))

    def holds(self, file: str, version: str) -> bool:
        own_version, mark = self.record.get(file, ("", ""))
        return own_version == version and (file.endswith("/") or self.to.mark(file) == mark)

    def _is_of_this_lake(self, theirs: Signature) -> bool:
        if theirs.lake != self.signature.lake:
            return False
        if theirs.way_to_the_lake == self.signature.way_to_the_lake:
            return True
        try:  # either the lake has moved, or this is a copy of it
            there = self.to.lake_at(theirs.way_to_the_lake)
            return there.root == self.to.lake.root or there.ledger().id != theirs.lake
        except (LakeError, OSError):
            return True

    def survey(self) -> "Holdings":
        """Sort the files. Raises ForeignExportError if one is another lake's."""
        # Until format 4 files were not signed, and `gridlake export` kept no record of them.
        unsigned = _read_record(self._record_path())
        for file in self.to.files():
            if file in self.record and self.to.mark(file) == self.record[file][1]:
                self.own.add(file)
                continue
            said, theirs = self.to.metadata(file), None
            with suppress(KeyError, ValueError, TypeError):
                theirs = Signature(**json.loads(said[SIGNATURE.encode()]))
            if theirs and theirs.file == file:
                if not self._is_of_this_lake(theirs):
                    raise ForeignExportError(
                        f"it is the export of another lake, which wrote {file} from "
                        f"{self.to.lake_at(theirs.way_to_the_lake).root}. To take it over, "
                        "delete or move its files"
                    )
                is_own = theirs.owner == self.signature.owner or file in self.record
                (self.own if is_own else self.shared).add(file)
            elif file in self.record or (
                not theirs and STATE.encode() in said and (file in unsigned or not self.owner)
            ):  # it has been damaged
                self.own.add(file)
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
