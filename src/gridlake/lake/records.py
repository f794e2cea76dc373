"""The formats of the lake's own files, and of the ids and timestamps in them.

A *manifest* is the file in a run's folder that says what ran, how it went and which Parquet files
(*parts*) it stored. The *ledger*, lake.json, holds what the runs cannot say, such as which inputs
are retired and which runs are damaged. docs/lake.md lists the keys of both.

Each is JSON that names its format and ends with its own checksum. The ledger is always replaced
whole, so a change to many inputs is one atomic step.
"""

import base64
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NamedTuple

from gridlake._version import VERSION
from gridlake.base.errors import UsageError
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED
from gridlake.spec.options import DURATION

Timestamp = str
"""A UTC time as YYYYMMDDTHHMMSSffffff, which sorts as text. The empty text sorts before all."""

_TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S%f"
_PUNCTUATION = str.maketrans("", "", "-:.")
FORMAT_VERSION = 5
_BEFORE_CHECKSUM = b',\n  "checksum": "'
_AFTER_CHECKSUM = b'"\n}\n'
MANIFEST = "manifest.json"
RUN_ID = re.compile(r"\d{8}T\d{12}-[a-z2-7]{13}")
LEDGER = "lake.json"
FLOW_PREFIX = "the flow of "  # followed by a job's name, it names a flow that has no config


def timestamp_of(time: datetime) -> Timestamp:
    """Convert a time to a timestamp. One with no zone is taken as UTC, as in the table `runs`."""
    if time.tzinfo:
        time = time.astimezone(UTC)
    # Several times faster than strftime, and every command does this for every input.
    return time.isoformat(timespec="microseconds")[:26].translate(_PUNCTUATION)


def start_of_run(run_id: str) -> Timestamp:
    """Return the time at which a run started, which is the first half of its id."""
    return run_id.partition("-")[0]


def as_iso(timestamp: Timestamp) -> str:
    """Format a timestamp as `YYYY-MM-DD HH:MM:SS.ffffff`."""
    day, time = timestamp[:8], timestamp[9:]
    return f"{day[:4]}-{day[4:6]}-{day[6:]} {time[:2]}:{time[2:4]}:{time[4:6]}.{time[6:]}"


def parse_timestamp(time: str | datetime) -> Timestamp:
    """Convert a user's `as_of`, which is a time or an age such as 1d, to a timestamp."""
    if (seconds := DURATION.parse(time)) is not None:
        return seconds_ago(seconds)
    try:
        return timestamp_of(time if isinstance(time, datetime) else datetime.fromisoformat(time))
    except (ValueError, TypeError, OverflowError) as error:
        example = "2026-01-31, 2026-01-31T09:15 (UTC) or 2026-01-31T09:15+01:00"
        wanted = f"an age such as 1d or 12h, or a time such as {example}"
        raise UsageError(f"as_of must be {wanted}, not {time!r}") from error


def seconds_ago(seconds: float) -> Timestamp:
    """Return the timestamp of some seconds before the present."""
    return timestamp_of(datetime.now(UTC) - timedelta(seconds=seconds))


def next_timestamp(last: Timestamp) -> Timestamp:
    """Return the present, or the microsecond after `last` if the clock has been put back."""
    present = seconds_ago(0)
    if present > last:
        return present
    return timestamp_of(datetime.strptime(last, _TIMESTAMP_FORMAT) + timedelta(microseconds=1))


class NewerFormatError(ValueError):
    """A file has a lake format that only a later release can read."""


def as_checked_json(body: dict[str, Any]) -> bytes:
    """Encode an object as JSON whose last key, `checksum`, is the SHA-256 of all before it."""
    # One line for each key. With `indent`, json takes ten times as long over a large ledger.
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in body.items())
    content = b"{\n" + ",\n".join(lines).encode()
    return content + _BEFORE_CHECKSUM + _checksum_and_end(content)


def _checksum_and_end(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + _AFTER_CHECKSUM


def parse_checked_json(data: bytes) -> dict[str, Any]:
    """Decode what `as_checked_json` wrote, and return it without its checksum.

    Raises ValueError unless the bytes are those that were written. Format 1 has no checksum.
    """
    try:
        body: dict[str, Any] = json.loads(data.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError("is not JSON") from error
    version = body.get("format_version") if isinstance(body, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("has no format_version")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"has lake format {version}, which is newer than gridlake {VERSION} can read "
            f"(format {FORMAT_VERSION})"
        )
    if version > 1 or "checksum" in body:
        content, _, ending = data.rpartition(_BEFORE_CHECKSUM)
        if ending != _checksum_and_end(content):
            raise ValueError("does not match its checksum")
        del body["checksum"]
    return body


def digest(*parts: str) -> str:
    """Hash some texts to 13 characters that are safe in a path, whatever the texts hold."""
    hashed = hashlib.sha256(json.dumps(parts).encode()).digest()
    return base64.b32encode(hashed[:10]).decode().lower()[:13]


def job_key(pipeline: str, job: str) -> str:
    """Return `pipeline/job`, by which the ledger knows a job."""
    return f"{pipeline}/{job}"


def run_key(pipeline: str, run_id: str) -> str:
    """Return `pipeline/run_id`: the run's folder below the lake, by which the ledger knows it."""
    return f"{pipeline}/{run_id}"


def new_run_id(job: str, input: str, after: Timestamp) -> str:
    """Make the id of a run that starts now.

    `after` is the time of the input's last event. The id sorts after it, whatever the clock says.
    """
    return f"{next_timestamp(after)}-{digest(job, input)}"


def now() -> str:
    """Return the present in UTC, as ISO 8601 text."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Stamp(NamedTuple):
    """The three columns with which every row of a run's tables starts."""

    run_id: str
    job: str
    input: str


@dataclass(kw_only=True)
class RunHeader:
    """The part of a manifest that is needed to find and read a run's rows."""

    format_version: int = FORMAT_VERSION
    run_id: str
    pipeline: str
    job: str
    input: str
    parameters: dict[str, Any]
    definition: str = ""  # the pipeline's fingerprint
    is_builtin: bool = False  # a user's pipeline may have the name of a later built-in
    tables: Mapping[str, Collection[str]] = field(default_factory=dict)  # the names of their parts
    columns: dict[str, Any] = field(default_factory=dict)  # each table's names; a count in format 3

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.run_id, self.job, self.input)

    @property
    def has_failed(self) -> bool:
        """Whether the run failed. A header without the rest of its manifest is of a good run."""
        return False

    @property
    def saved_definition(self) -> str:
        """The fingerprint under which the lake keeps the run's pipeline. Empty for a built-in."""
        return "" if self.is_builtin else self.definition

    @property
    def column_names(self) -> dict[str, list[str]]:
        """The names of the columns that the run stored, by table."""
        if self.format_version >= 4:
            return self.columns
        # Until format 4 there were only built-in tables, which only gain columns at their ends.
        counts = self.columns or _COLUMNS_UNTIL_FORMAT_2[self.pipeline]
        tables = builtin.pipelines()[self.pipeline].tables
        return {name: tables[name].names[: counts[name]] for name in self.tables}


@dataclass(kw_only=True)
class Manifest(RunHeader):
    """The full record of one run, as in its manifest.json. It never changes once published."""

    content_hash: str | None = None
    sidecar_hash: str | None = None
    files: list[str] = field(default_factory=list)  # all that it has read, its input's first
    revision: int = 0
    engine: str
    version: str = VERSION
    started_at: str
    finished_at: str = ""
    status: Literal["ok", "failed"] = "ok"
    error: str | None = None
    audited: bool = False
    form: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    work: dict[str, int] = field(default_factory=dict)
    steps: dict[str, float] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, int]] = field(default_factory=dict)  # with each part's size
    checks: dict[str, str | None] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)  # by `table/part`

    @property
    def has_failed(self) -> bool:
        return self.status == "failed"

    def write(self, path: Path) -> None:
        """Write the manifest to a file, with its checksum."""
        path.write_bytes(as_checked_json(vars(self)))

    @classmethod
    def parse(cls, data: bytes) -> "Manifest":
        """Decode a manifest of this format or an earlier one.

        Raises ValueError, with words that can follow the file's name, if it is no manifest.
        """
        body = parse_checked_json(data)
        if body["format_version"] == 1:
            _check_format_1(body)
        # Before format 4, each release had its own revision.
        body.setdefault("revision", body["format_version"])
        # Before format 5, a built-in is known by its name.
        body.setdefault("is_builtin", body.get("pipeline") in RESERVED)
        try:
            return cls(**{key: value for key, value in body.items() if key in _MANIFEST_KEYS})
        except TypeError as error:
            raise ValueError("lacks a key") from error


_MANIFEST_KEYS = {manifest_field.name for manifest_field in fields(Manifest)}
# The number of columns of each table in formats 1 and 2, whose manifests do not say.
_COLUMNS_UNTIL_FORMAT_2 = {
    "bingo": {
        "cells": 8, "draws": 5, "lines": 7, "marks": 7, "parameters": 7, "patterns": 7,
        "summary": 9, "wins": 11,
    },
    "peel": {
        "cells": 6, "neighbour_counts": 6, "occupied": 5, "offsets": 5, "parameters": 16,
        "removals": 6, "rounds": 6, "summary": 8,
    },
    "regions": {
        "adjacency": 6, "cells": 6, "class_adjacency": 8, "class_metrics": 40, "classes": 8,
        "common_metrics": 34, "cores": 5, "edge_cells": 10, "edge_depths": 4, "fences": 7,
        "labels": 6, "landscape_metrics": 44, "nearest": 5, "parameters": 14, "patch_metrics": 15,
        "region_zones": 5, "regions": 17, "scale": 10, "sides": 8, "summary": 9, "zone_cells": 6,
    },
}  # fmt: skip
_TYPES_IN_FORMAT_1: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("run_id", "pipeline", "job", "input", "engine", "version"), (str,)),
    **dict.fromkeys(("started_at", "finished_at", "status"), (str,)),
    **dict.fromkeys(("content_hash", "sidecar_hash", "error"), (str, NoneType)),
    **dict.fromkeys(("parameters", "form", "work", "steps", "summary", "tables"), (dict,)),
    "audited": (bool,),
    "notes": (list,),
}


def _check_format_1(body: dict[str, Any]) -> None:
    """Raise ValueError if a manifest of format 1, which has no checksum, has the wrong shape."""
    for key, types in _TYPES_IN_FORMAT_1.items():
        if key not in body or type(body[key]) not in types:
            raise ValueError(f"has no valid {key!r}")
    if body["run_id"].partition("-")[2] != digest(body["job"], body["input"]):
        raise ValueError("names another job or input than the run's id does")
    tables = body["tables"]
    expected_status = "ok" if "summary" in tables else "failed"
    if body["status"] != expected_status:
        raise ValueError("has a status that does not fit its tables")
    if not all(parts and type(parts) is dict for parts in tables.values()):
        raise ValueError("has a table with no parts")
    try:
        for key in ("started_at", "finished_at"):
            datetime.fromisoformat(body[key])
    except ValueError as error:
        raise ValueError(f"has no valid {key!r}") from error


@dataclass
class InputRecord:
    """An input's entry in the ledger. An input has one only if its runs do not say everything."""

    job: str
    input: str
    retired_at: list[Timestamp] = field(default_factory=list)  # no earlier run is current again
    seen: Literal["ok", "missing"] | None = None  # what an attempt that left no run found
    seen_at: Timestamp = ""
    latest_run: str | None = None  # so that no older run takes its place if its folder is deleted


@dataclass(frozen=True)
class DeclaredJob:
    """What the ledger knows of a job that a config declares."""

    config: str  # its path from the lake's parent folder
    definition: str = ""  # the fingerprint of the job's pipeline, as the config last had it
    keeps_inputs: bool = True  # else it retires those that it no longer finds
    has_left: bool = False  # the config no longer has the job, which has yet to be forgotten
    former_folder: str | None = None  # the config's, if format 4 knew it by an absolute path


@dataclass
class Ledger:
    """The contents of lake.json: what the runs' folders cannot say."""

    format_version: int = 0  # of the file that it was read from, if there was one
    inputs: dict[str, InputRecord] = field(default_factory=dict)  # by `pipeline/digest`
    damaged: dict[str, str] = field(default_factory=dict)  # the cause, by `pipeline/run_id`
    dropping: list[str] = field(default_factory=list)  # pruned runs whose folders may remain
    pruned: list[list[Timestamp]] = field(default_factory=list)  # when pruned runs were current
    prunes: int = 0  # a count, which tells a reader that runs may have gone while it read
    id: str = ""  # by which an export knows its lake
    declared: dict[str, DeclaredJob] = field(default_factory=dict)  # by `pipeline/job`

    def entry(self, key: str, job: str, input: str) -> InputRecord:
        """Return an input's entry, after adding an empty one if it has none."""
        return self.inputs.setdefault(key, InputRecord(job, input))

    def as_bytes(self) -> bytes:
        """Encode the ledger in the present format, with its checksum."""
        inputs = {key: vars(entry) for key, entry in self.inputs.items()}
        declared = {key: vars(job) for key, job in self.declared.items()}
        return as_checked_json(
            {**vars(self), "format_version": FORMAT_VERSION, "inputs": inputs, "declared": declared}
        )

    @classmethod
    def parse(cls, data: bytes) -> "Ledger":
        """Decode a ledger, or raise ValueError if it is damaged. One of format 1 is empty."""
        body = parse_checked_json(data)
        if body["format_version"] == 1:
            return cls(format_version=1)
        if body["format_version"] == 4:
            _migrate_format_4(body)
        inputs = {key: InputRecord(**entry) for key, entry in body.pop("inputs").items()}
        declared = {key: DeclaredJob(**job) for key, job in body.pop("declared", {}).items()}
        return cls(inputs=inputs, declared=declared, **body)


def _migrate_format_4(ledger: dict[str, Any]) -> None:
    """Bring the JSON of a ledger of format 4 to the present format, in place.

    Format 4 kept the times of files, and of a declared job only the name of its config or flow.
    """
    for entry in ledger["inputs"].values():
        del entry["modified_at"]
    declared = {}
    for key, config in ledger["declared"].items():
        if not config.startswith(FLOW_PREFIX):
            former_folder = os.path.dirname(config) if os.path.isabs(config) else None
            declared[key] = {"config": config, "former_folder": former_folder}
    ledger["declared"] = declared
