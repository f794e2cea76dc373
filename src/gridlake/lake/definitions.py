"""The definitions of users' pipelines, which the lake keeps so that it opens without their folders.

A *definition* is a pipeline's tables and queries, without its Python, in a JSON file that is named
by the pipeline's fingerprint. The lake shows a pipeline by the definition of its newest run, and a
project sees it by that of its config. Runs of other definitions are read by column name.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gridlake.base.disk import flush, replacing
from gridlake.base.errors import LakeError, UsageError
from gridlake.lake.records import FORMAT_VERSION, RunHeader, as_checked_json
from gridlake.lake.store import DEFINITIONS, Lake, parse_definition
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED, Pipeline


def kept(lake: Lake, name: str) -> list[Pipeline]:
    """List the readable definitions of one pipeline, the one that was written last first."""
    paths = sorted((lake.root / name / DEFINITIONS).glob("*.json"), key=os.path.getmtime)
    readable = (lake.definition(name, path.stem) for path in reversed(paths))
    return [pipeline for pipeline in readable if pipeline]


def _latest(lake: Lake, name: str) -> Pipeline | None:
    pipelines = kept(lake, name)
    return pipelines[0] if pipelines else None


def damage_of(lake: Lake, run: RunHeader) -> str | None:
    """Return a message if the definition that a run needs is missing or damaged, else None."""
    if not run.saved_definition or lake.definition(run.pipeline, run.definition):
        return None
    return f"{lake.definition_path(run.pipeline, run.definition)} is missing or damaged"


def of_run(lake: Lake, run: RunHeader) -> Pipeline:
    """Return the pipeline of a run. Raises LakeError if its definition cannot be read."""
    if not run.saved_definition:
        return builtin.pipelines()[run.pipeline]
    if pipeline := lake.definition(run.pipeline, run.definition):
        return pipeline
    raise LakeError(str(damage_of(lake, run)))


def of_runs(lake: Lake, runs: Iterable[RunHeader]) -> dict[str, Pipeline]:
    """Return the users' pipelines by name, each as the newest of these runs defines it.

    A pipeline that has none of the runs gets its latest definition.
    """
    newest = {run.pipeline: run for run in sorted(runs, key=lambda run: run.run_id)}
    pipelines = {}
    for name in lake.pipeline_names():
        if name in newest:
            if newest[name].saved_definition:
                pipelines[name] = of_run(lake, newest[name])
        elif name not in RESERVED:
            latest = _latest(lake, name)
            if latest:
                pipelines[name] = latest
    return pipelines


def conflict(lake: Lake, pipeline: Pipeline, earlier: Pipeline) -> UsageError | None:
    """Return the error to raise if runs of two definitions cannot share a table, else None."""
    remedy = f"take those runs out with `gridlake forget --pipeline {pipeline.name}`"
    if pipeline.definition == earlier.definition:
        return None
    if not (pipeline.folder and earlier.folder):
        return UsageError(
            f"{pipeline.name} is the name of a built-in and of a folder, and the lake has runs of "
            f"the other one; rename the folder, or {remedy}"
        )
    earlier_folder = lake.input_path(earlier.folder)
    if (earlier_folder / "summary.sql").exists() and not earlier_folder.samefile(pipeline.folder):
        return UsageError(
            f"{pipeline.folder}: the lake has runs of another pipeline of that name, "
            f"from {earlier_folder}; rename a folder, or {remedy}"
        )
    for name in sorted(pipeline.tables.keys() & earlier.tables.keys()):
        table = pipeline.tables[name]
        old_types = {column.name.lower(): column.type for column in earlier.tables[name].columns}
        for column in table.columns:
            old_type = old_types.get(column.name.lower(), column.type)
            if old_type != column.type:
                return UsageError(
                    f"{table.path}: the column {column.name} is now {column.type}, and current "
                    f"runs have it as {old_type}; cast it back, give it a new name, or {remedy}"
                )
    return None


def keep(lake: Lake, pipeline: Pipeline) -> None:
    """Save a user's pipeline as its latest definition, before its first run is published.

    The file may be written again, because comments can change under one fingerprint.
    """
    if pipeline.folder is None:  # a built-in comes with the release
        return
    path = lake.definition_path(pipeline.name, pipeline.fingerprint)
    portable = replace(pipeline, folder=lake.input_name(Path(pipeline.folder).resolve()))
    data = as_checked_json({"format_version": FORMAT_VERSION, "pipeline": portable.to_json()})
    if _latest(lake, pipeline.name) == parse_definition(data):
        return
    with lake.workspace() as workspace, lake.writing():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, workspace) as draft:
            draft.write_bytes(data)
        for folder in (path.parent, lake.root / pipeline.name, lake.root):
            flush(folder)
