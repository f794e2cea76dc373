"""Queries for failing rows: a pipeline's audits, and a job's or a project's own checks."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from gridlake.base import globs
from gridlake.base.connection import Connection
from gridlake.base.errors import ModelError
from gridlake.spec import loader
from gridlake.spec.model import Check, Pipeline, SqlFile

_SEVERITIES = ("error", "warn")


def parse(
    connection: Connection, file: SqlFile, known: Iterable[str], folder: Path | None = None
) -> Check:
    """A check that may read the `known` tables, and files by paths that start at `folder`."""
    severity = loader.header_of(file.text).value("severity", "error").lower()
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
        folder=str(folder) if folder else None,
    )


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
    connection: Connection, pipeline: Pipeline, patterns: Sequence[str], project: Path | None
) -> tuple[Check, ...]:
    """With no `project` folder, a check's paths start at the folder above its own."""
    files = {path: loader.read(pipeline.name, path, str(path)) for path in paths_of(patterns)}
    return tuple(
        parse(connection, file, pipeline.by_full_name, project or path.parent.parent)
        for path, file in files.items()
    )
