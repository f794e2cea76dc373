"""Finding a pipeline, and the Python that loads its input.

A built-in has transforms/<pipeline>/loader.py. A user's pipeline is loaded by grids.py.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gridlake.base.errors import ModelError, UsageError, refuse_url, unknown
from gridlake.engine import grids
from gridlake.engine.job import Job, Loader
from gridlake.engine.step import own_module
from gridlake.options.pipelines import GridOptions
from gridlake.options.settings import Settings
from gridlake.spec import builtin
from gridlake.spec.model import NAME, NAME_RULE, Pipeline

# The schemas and databases that DuckDB and the lake have.
_TAKEN_NAMES = (
    *("main", "models", "memory", "temp", "system", "lake", "earlier", "recurring"),
    *("information_schema", "pg_catalog", "catalog"),
)
# The other keys of a job, and the other arguments of `gridlake.apply`.
_TAKEN_OPTIONS = (
    *("pipeline", "inputs", "after", "model", "cron", "every", "timezone", "matrix"),
    *("lake", "name", "transform", "models", "export", "paths"),
)


def check_name(name: str, path: Path) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{path}: a pipeline's name must be of {NAME_RULE}")
    taken = (*_TAKEN_NAMES, *builtin.names(), *builtin.lake_tables())
    if name in taken or name.startswith("internal"):
        raise UsageError(f"{path}: gridlake uses the name {name}; rename the folder")


def in_folder(path: Path) -> Pipeline:
    """A user's pipeline. Raises UsageError, with the file and the cause, for any mistake in it."""
    from gridlake.spec import folder  # a built-in starts sooner without it

    path = Path(os.path.abspath(path))
    check_name(path.name, path)
    try:
        pipeline = folder.load(path)
    except ModelError as error:
        raise UsageError(str(error)) from error
    ours = (each.name for each in (*GridOptions.declared(), *Settings.declared()))
    if clashes := {each.name for each in pipeline.options} & {*_TAKEN_OPTIONS, *ours}:
        file = pipeline.tables["parameters"].path
        raise UsageError(f"{file}: gridlake has an option named {min(clashes)}; rename this one")
    return pipeline


def find(given: str | os.PathLike[str], start: Path = Path()) -> Pipeline:
    """By a built-in's name, or by a folder's path from `start`."""
    if given in builtin.names():
        return builtin.pipelines()[str(given)]
    refuse_url("the pipeline", given)
    if not (path := start / os.path.expanduser(given)).is_dir():
        known = unknown("pipeline", os.fspath(given), builtin.names())
        raise UsageError(f"{known} (there is no folder {path})")
    return in_folder(path)


def loader_of(pipeline: Pipeline) -> Loader:
    found: Loader = (own_module(pipeline.name, "loader") or grids).LOADER
    return found


def job_of(
    pipeline: Pipeline,
    name: str | None,
    paths: Sequence[str],
    keys: Mapping[str, Any],
    others: Sequence[str] = (),
    project: Path | None = None,
) -> Job:
    return Job.of(pipeline, loader_of(pipeline), name, paths, keys, others, project)
