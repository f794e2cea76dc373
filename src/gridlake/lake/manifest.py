"""A run's name and its manifest. docs/lake.md describes both."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NamedTuple

from gridlake._version import VERSION
from gridlake.lake import sealed, timestamps
from gridlake.lake.timestamps import Moment
from gridlake.spec import builtin

FILE_NAME = "manifest.json"
RUN_ID = re.compile(r"\d{8}T\d{12}-[a-z2-7]{13}")


def digest(*parts: str) -> str:
    """A short name that is safe in a path, whatever the parts hold."""
    hashed = hashlib.sha256(json.dumps(parts).encode()).digest()
    return base64.b32encode(hashed[:10]).decode().lower()[:13]


def new_run_id(job: str, input: str, after: Moment) -> str:
    """An id that sorts after all that has happened to this input, whatever the clock says."""
    return f"{timestamps.now_but_after(after)}-{digest(job, input)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Stamp(NamedTuple):
    """What every row of a run's tables starts with."""

    run_id: str
    job: str
    input: str


@dataclass(kw_only=True)
class Manifest:
    """Never changed once it is published. To freeze it would slow the opening of a large lake."""

    format_version: int = sealed.FORMAT_VERSION
    run_id: str
    pipeline: str
    job: str
    input: str
    content_hash: str | None = None
    sidecar_hash: str | None = None
    modified_at: int | None = None  # the file's, in nanoseconds
    parameters: dict[str, Any]
    definition: str = ""  # the pipeline's fingerprint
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
    tables: dict[str, dict[str, int]] = field(default_factory=dict)
    checks: dict[str, str | None] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)  # by `table/part`
    columns: dict[str, Any] = field(default_factory=dict)  # each table's names; a count in format 3

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.run_id, self.job, self.input)

    @property
    def column_names(self) -> dict[str, list[str]]:
        """By stored table. Until format 4 there were only built-in tables, which only grow."""
        if self.format_version >= 4:
            return self.columns
        counts = self.columns or _COLUMNS_UNTIL_FORMAT_2[self.pipeline]
        tables = builtin.pipelines()[self.pipeline].tables
        return {
            name: [column.name for column in tables[name].columns[: counts[name]]]
            for name in self.tables
        }

    def write(self, path: Path) -> None:
        path.write_bytes(sealed.dumps(vars(self)))

    @classmethod
    def parse(cls, data: bytes) -> "Manifest":
        """Raises ValueError, with words that can follow the file's name, if it is no manifest."""
        body = sealed.loads(data)
        if body["format_version"] == 1:
            _check_format_1(body)
        body.setdefault("revision", body["format_version"])  # until 4, each release had its own
        try:
            return cls(**(body if body.keys() <= _KEYS else {key: body[key] for key in _KEYS}))
        except (KeyError, TypeError) as error:
            raise ValueError("lacks a key") from error


_KEYS = {each.name for each in fields(Manifest)}
# Manifests of those formats do not count their tables' columns.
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
_FORMAT_1: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("run_id", "pipeline", "job", "input", "engine", "version"), (str,)),
    **dict.fromkeys(("started_at", "finished_at", "status"), (str,)),
    **dict.fromkeys(("content_hash", "sidecar_hash", "error"), (str, NoneType)),
    **dict.fromkeys(("parameters", "form", "work", "steps", "summary", "tables"), (dict,)),
    "audited": (bool,),
    "notes": (list,),
}


def _check_format_1(body: dict[str, Any]) -> None:
    """It has no checksum, so its shape is all that can be checked."""
    for key, types in _FORMAT_1.items():
        if type(body.get(key, ...)) not in types:
            raise ValueError(f"has no valid {key!r}")
    if body["run_id"].partition("-")[2] != digest(body["job"], body["input"]):
        raise ValueError("names another job or input than the run's id does")
    tables = body["tables"]
    if body["status"] != ("ok" if "summary" in tables else "failed"):
        raise ValueError("has a status that does not fit its tables")
    if not all(parts and type(parts) is dict for parts in tables.values()):
        raise ValueError("has a table with no parts")
    try:
        for key in ("started_at", "finished_at"):
            datetime.fromisoformat(body[key])
    except ValueError as error:
        raise ValueError(f"has no valid {key!r}") from error
