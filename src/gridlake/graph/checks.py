"""Queries for failing rows: the built-in audits, and a job's own checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gridlake import globs
from gridlake.db.connection import Connection
from gridlake.errors import ModelError
from gridlake.graph import builtin, comments, files, loader

_SEVERITIES = ("error", "warn")


@dataclass(frozen=True)
class Check:
    name: str
    path: str
    query: str
    reads: tuple[str, ...]
    reads_files: bool = False
    only_warns: bool = False
    keeps_runs_apart: bool = False


_audits: dict[tuple[str, bool], list[Check]] = {}


def _parse(connection: Connection, pipeline: str, path: Path, shown_as: str) -> Check:
    file = loader.read(pipeline, path, shown_as)
    severity = comments.header(file.text).value("severity", "error").lower()
    if severity not in _SEVERITIES:
        raise ModelError(f"{shown_as}: severity must be error or warn, not {severity!r}")
    model = loader.parse(connection, file, builtin.all_tables())
    for name in model.reads:
        if not name.startswith(f"{pipeline}."):
            raise ModelError(f"{shown_as}: a check of {pipeline} cannot read {name}")
    assert model.query is not None
    return Check(
        name=file.name,
        path=shown_as,
        query=model.query,
        reads=model.reads,
        reads_files=model.reads_files,
        only_warns=severity == "warn",
        keeps_runs_apart=model.keeps_runs_apart,
    )


def audits(connection: Connection, pipeline: str, thorough: bool) -> list[Check]:
    """The audits of every run, and with `thorough` those that test each cell and each key."""
    if (pipeline, thorough) in _audits:
        return _audits[pipeline, thorough]
    paths = files.in_folder(f"{pipeline}/audits")
    if thorough:
        paths += files.in_folder(f"{pipeline}/audits/thorough")
    found = [_parse(connection, pipeline, path, files.shown(path)) for path in paths]
    if thorough:
        found += [
            Check(f"key_of_{name}", each.path, each.bad_keys(each.sql_name), (each.full_name,))
            for name, each in builtin.tables(pipeline).items()
            if each.key
        ]
    _audits[pipeline, thorough] = found
    return found


def read(connection: Connection, pipeline: str, patterns: Sequence[str]) -> tuple[Check, ...]:
    """A job's checks, from files, folders and globs."""
    paths: list[Path] = []
    for pattern in patterns:
        path = Path(pattern).expanduser().absolute()
        found = [path] if path.is_file() else globs.matching(path, "*.sql")
        if not found:
            raise ModelError(f"{pattern}: no check file matches")
        paths += found
    return tuple(_parse(connection, pipeline, path, str(path)) for path in dict.fromkeys(paths))
