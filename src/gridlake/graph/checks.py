"""Queries for failing rows: the built-in audits, and a project's own checks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gridlake import globs
from gridlake.db.connection import Connection
from gridlake.errors import ModelError
from gridlake.graph import builtin, comments, files, loader
from gridlake.graph.model import SqlFile

_SEVERITIES = ("error", "warn")


@dataclass(frozen=True)
class Check:
    name: str
    path: str
    query: str
    reads: tuple[str, ...]
    reads_files: bool = False
    is_volatile: bool = False
    only_warns: bool = False
    keeps_runs_apart: bool = False


_audits: dict[tuple[str, bool], list[Check]] = {}


def parse(
    connection: Connection, file: SqlFile, known: Iterable[str], folder: Path | None = None
) -> Check:
    """A check that may read the `known` tables, and files by paths that start at `folder`."""
    severity = comments.header(file.text).value("severity", "error").lower()
    if severity not in _SEVERITIES:
        raise ModelError(f"{file.path}: severity must be error or warn, not {severity!r}")
    model = loader.parse(connection, file, known, folder)
    assert model.query is not None
    return Check(
        name=file.name,
        path=file.path,
        query=model.query,
        reads=model.reads,
        reads_files=model.reads_files,
        is_volatile=model.is_volatile,
        only_warns=severity == "warn",
        keeps_runs_apart=model.keeps_runs_apart,
    )


def _of_pipeline(connection: Connection, file: SqlFile, folder: Path | None = None) -> Check:
    check = parse(connection, file, builtin.all_tables(), folder)
    for name in check.reads:
        if not name.startswith(f"{file.schema}."):
            raise ModelError(f"{file.path}: a check of {file.schema} cannot read {name}")
    return check


def audits(connection: Connection, pipeline: str, thorough: bool) -> list[Check]:
    """The audits of every run, and with `thorough` those that test each cell and each key."""
    if (pipeline, thorough) in _audits:
        return _audits[pipeline, thorough]
    paths = files.in_folder(f"{pipeline}/audits")
    if thorough:
        paths += files.in_folder(f"{pipeline}/audits/thorough")
    found = [
        _of_pipeline(connection, loader.read(pipeline, path, files.shown(path))) for path in paths
    ]
    if thorough:
        found += [
            Check(f"key_of_{name}", each.path, each.bad_keys(each.sql_name), (each.full_name,))
            for name, each in builtin.tables(pipeline).items()
            if each.key
        ]
    _audits[pipeline, thorough] = found
    return found


def paths_of(patterns: Sequence[str]) -> list[Path]:
    """The checks that some files, folders and globs stand for."""
    paths: list[Path] = []
    for pattern in patterns:
        path = Path(pattern).expanduser().absolute()
        found = [path] if path.is_file() else globs.matching(path, "*.sql")
        if not found:
            raise ModelError(f"{pattern}: no check file matches")
        paths += found
    return list(dict.fromkeys(paths))


def of_job(
    connection: Connection, pipeline: str, patterns: Sequence[str], project: Path | None
) -> tuple[Check, ...]:
    """With no `project` folder, a check's paths start at the folder above its own."""
    return tuple(
        _of_pipeline(
            connection, loader.read(pipeline, path, str(path)), project or path.parent.parent
        )
        for path in paths_of(patterns)
    )
