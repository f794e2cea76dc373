"""The definitions of users' pipelines, which the lake keeps so that it opens without their folders.

Each is a file that is named by its fingerprint. The lake shows a pipeline by the definition of its
newest run, and a project sees it by that of its config. Other runs are read by column name.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gridlake.base.disk import flush, replacing
from gridlake.base.errors import LakeError, UsageError
from gridlake.lake.records import FORMAT_VERSION, RunHeader, as_checked_json, parse_checked_json
from gridlake.lake.store import DEFINITIONS, Lake
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED, Pipeline


def kept(lake: Lake, name: str) -> list[Pipeline]:
    """All of one pipeline that can be read, the latest first."""
    paths = sorted((lake.root / name / DEFINITIONS).glob("*.json"), key=os.path.getmtime)
    readable = (lake.definition(name, path.stem) for path in reversed(paths))
    return [pipeline for pipeline in readable if pipeline]


def damage_of(lake: Lake, run: RunHeader) -> str | None:
    if not run.kept_definition or lake.definition(run.pipeline, run.definition):
        return None
    return f"{lake.definition_path(run.pipeline, run.definition)} is missing or damaged"


def of_run(lake: Lake, run: RunHeader) -> Pipeline:
    if not run.kept_definition:
        return builtin.pipelines()[run.pipeline]
    if found := lake.definition(run.pipeline, run.definition):
        return found
    raise LakeError(str(damage_of(lake, run)))


def of_runs(lake: Lake, runs: Iterable[RunHeader]) -> dict[str, Pipeline]:
    """The users' pipelines by name. One with none of the runs has its latest definition."""
    newest = {run.pipeline: run for run in sorted(runs, key=lambda run: run.run_id)}
    found = {}
    for name in lake.pipeline_names():
        if name in newest:
            if newest[name].kept_definition:
                found[name] = of_run(lake, newest[name])
        elif name not in RESERVED and (latest := kept(lake, name)[:1]):
            found[name] = latest[0]
    return found


def conflict(lake: Lake, pipeline: Pipeline, earlier: Pipeline) -> UsageError | None:
    """Why runs of two definitions cannot be in one table, if they cannot."""
    way_out = f"take those runs out with `gridlake forget --pipeline {pipeline.name}`"
    if pipeline.definition == earlier.definition:
        return None
    if not (pipeline.folder and earlier.folder):
        return UsageError(
            f"{pipeline.name} is the name of a built-in and of a folder, and the lake has runs of "
            f"the other one; rename the folder, or {way_out}"
        )
    other = lake.input_path(earlier.folder)
    is_elsewhere = (other / "summary.sql").exists() and not other.samefile(pipeline.folder)
    if is_elsewhere:
        return UsageError(
            f"{pipeline.folder}: the lake has runs of another pipeline of that name, from {other}; "
            f"rename a folder, or {way_out}"
        )
    for name in sorted(pipeline.tables.keys() & earlier.tables.keys()):
        table = pipeline.tables[name]
        before = {column.name.lower(): column.type for column in earlier.tables[name].columns}
        for column in table.columns:
            if (had := before.get(column.name.lower(), column.type)) != column.type:
                return UsageError(
                    f"{table.path}: the column {column.name} is now {column.type}, and current "
                    f"runs have it as {had}; cast it back, give it a new name, or {way_out}"
                )
    return None


def keep(lake: Lake, pipeline: Pipeline) -> None:
    """Before its first run is published. Comments may change under one fingerprint."""
    if pipeline.folder is None:  # it comes with the release
        return
    path = lake.definition_path(pipeline.name, pipeline.fingerprint)
    placed = replace(pipeline, folder=lake.input_name(Path(pipeline.folder).resolve()))
    data = as_checked_json({"format_version": FORMAT_VERSION, "pipeline": placed.to_json()})
    if kept(lake, pipeline.name)[:1] != [Pipeline.from_json(parse_checked_json(data)["pipeline"])]:
        with lake.workspace() as folder, lake.writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, folder) as draft:
                draft.write_bytes(data)
            for each in path.parents[:3]:
                flush(each)
