"""A run's name and its manifest. docs/lake.md describes both."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gridlake._version import VERSION
from gridlake.errors import LakeError

FORMAT_VERSION = 1
FILE_NAME = "manifest.json"
RUN_ID = re.compile(r"\d{8}T\d{12}-[a-z2-7]{13}")
_MOMENT = "%Y%m%dT%H%M%S%f"


def digest(*parts: str) -> str:
    """A short name that is safe in a path, whatever the parts hold."""
    hashed = hashlib.sha256(json.dumps(parts).encode()).digest()
    return base64.b32encode(hashed).decode().lower()[:13]


def new_run_id(job: str, input: str, after: str | None) -> str:
    """An id that sorts after the last of this job and input, even if the clock was put back."""
    moment = datetime.now(UTC)
    if after:
        last = datetime.strptime(after.partition("-")[0], _MOMENT).replace(tzinfo=UTC)
        moment = max(moment, last + timedelta(microseconds=1))
    return f"{moment.strftime(_MOMENT)}-{digest(job, input)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def check_format(version: int, where: Path) -> None:
    if version > FORMAT_VERSION:
        raise LakeError(
            f"{where} has lake format {version}, which is newer than gridlake {VERSION} can read "
            f"(format {FORMAT_VERSION}). Upgrade gridlake."
        )


class Stamp(NamedTuple):
    """What every row of a run's tables starts with."""

    run_id: str
    job: str
    input: str


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    run_id: str
    pipeline: str
    job: str
    input: str
    content_hash: str | None = None
    sidecar_hash: str | None = None
    parameters: dict[str, Any]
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
    summary: dict[str, int | None] = field(default_factory=dict)
    tables: dict[str, dict[str, int]] = field(default_factory=dict)
    checks: dict[str, str | None] = field(default_factory=dict)

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.run_id, self.job, self.input)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(vars(self), indent=2) + "\n")

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        """Raises ValueError if the file is not a manifest."""
        body = json.loads(path.read_bytes())
        try:
            check_format(body["format_version"], path)
            return cls(**{key: body[key] for key in _KEYS if key in body})
        except (KeyError, TypeError) as error:
            raise ValueError(f"it lacks a field: {error}") from error


_KEYS = [each.name for each in fields(Manifest)]
