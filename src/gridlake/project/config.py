"""gridlake.toml: jobs, their inputs and their schedules. All of it is checked before any runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gridlake import globs
from gridlake.errors import UsageError, unknown
from gridlake.graph import builtin
from gridlake.graph.model import PROJECT_SCHEMA
from gridlake.lake.location import CONFIG_NAME, local_path, locate, read_config
from gridlake.lake.result_files import check_target
from gridlake.lake.store import Lake
from gridlake.options.declaring import Option
from gridlake.options.settings import Settings
from gridlake.pipelines import pipeline_named
from gridlake.project import alerts
from gridlake.project.cron import checked
from gridlake.project.definition import Export, Project, Schedule
from gridlake.project.models import MODEL_FILES
from gridlake.runner.job import Job

_JOB_DEFAULTS = {"settle": 2, "on_missing": "keep"}  # where they differ from a one-off command's

_Text = Annotated[str, Field(min_length=1)]


class _File(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    lake: _Text | None = None
    models: _Text | None = None
    notify: list[str] = []
    export: dict[str, Any] | None = None
    jobs: dict[str, dict[str, Any]] = Field(min_length=1)

    @field_validator("notify", mode="before")
    @classmethod
    def _one_or_many(cls, urls: object) -> object:
        return [urls] if isinstance(urls, str) else urls


class _Export(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    to: _Text
    tables: list[_Text] = []


class _Entry(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")
    pipeline: str
    inputs: list[_Text] = Field(min_length=1)
    cron: str | None = None
    every: Annotated[float, Field(ge=1, le=366 * 86_400)] | None = None
    timezone: str | None = None

    @field_validator("inputs", mode="before")
    @classmethod
    def _one_or_many(cls, inputs: object) -> object:
        return [inputs] if isinstance(inputs, str) else inputs

    @field_validator("cron")
    @classmethod
    def _runs_as_written(cls, schedule: str) -> str:
        return checked(schedule)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, timezone: str) -> str:
        try:
            return ZoneInfo(timezone).key
        except (KeyError, ValueError, OSError) as error:
            raise ValueError(f"{timezone!r} is no time zone, such as 'Europe/Paris'") from error


Section = TypeVar("Section", bound=BaseModel)


def _validated(section: type[Section], given: dict[str, Any]) -> Section:
    try:
        return section.model_validate(given)
    except ValidationError as error:
        # A misspelt key explains a missing one better than the other way round.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key, keys = str(problem["loc"][0]), list(section.model_fields)
        if problem["type"] == "extra_forbidden":
            raise UsageError(unknown("key", key, keys)) from error
        if problem["type"] == "missing":
            raise UsageError(
                f"key {key!r} is missing; found {', '.join(given) or 'none'}"
            ) from error
        where = ".".join(str(part) for part in problem["loc"] if isinstance(part, str))
        raise UsageError(
            f"key {where!r}: {problem['msg'].removeprefix('Value error, ')}"
        ) from error


def _from(folder: Path, key: str, path: str) -> Path:
    return folder / local_path(f"key {key!r}", os.path.expanduser(path))


def _anchored(folder: Path, option: Option, value: object) -> object:
    """An option's value, with any path in it taken from the config's folder."""
    if option.kind.is_path and isinstance(value, list):
        return [_anchored(folder, option, each) for each in value]
    if option.kind.is_path and isinstance(value, str) and value:
        return str(_from(folder, option.name, value))
    return value


def _job(
    name: str, given: dict[str, Any], folder: Path, overrides: dict[str, Any]
) -> tuple[Job, Schedule]:
    entry = _validated(_Entry, given)
    if entry.cron and entry.every:
        raise UsageError("give key 'cron' or key 'every', not both")
    pipeline = pipeline_named(entry.pipeline)
    keys = {**_JOB_DEFAULTS, **(entry.model_extra or {})}
    for option in (*pipeline.options.declared(), *Settings.declared()):
        if option.name in keys:
            keys[option.name] = _anchored(folder, option, keys[option.name])
    paths = [str(_from(folder, "inputs", pattern)) for pattern in entry.inputs]
    job = Job.of(pipeline, name, paths, {**keys, **overrides}, list(_Entry.model_fields))
    return job, Schedule(entry.cron, entry.every, entry.timezone)


def export_section(given: dict[str, Any], folder: Path = Path()) -> Export:
    try:
        section = _validated(_Export, given)
        return Export(str(_from(folder, "to", section.to)), section.tables)
    except UsageError as error:
        raise UsageError(f"[export]: {error}") from error


def _check_exported_names(export: Export, models: Path | None) -> None:
    own = [path.stem for path in globs.matching(models, MODEL_FILES)] if models else []
    known = [
        *own,
        *(f"{PROJECT_SCHEMA}.{name}" for name in own),
        *([PROJECT_SCHEMA] if own else []),
    ]
    for table in builtin.all_tables().values():
        known += [table.full_name, table.schema, table.name]
    if wrong := set(export.tables) - set(known):
        raise UsageError(f"[export]: {unknown('table', min(wrong), sorted(set(known)))}")


def load(
    path: Path,
    overrides: dict[str, Any] | None = None,
    only: Sequence[str] = (),
    lake: str | None = None,
) -> Project:
    """Read a config file. If `only` names any jobs, the others are checked and left out.

    `overrides` and `lake` come from the command line, and overrule the file.
    """
    path = (path / CONFIG_NAME if path.is_dir() else path).absolute()
    folder, given = path.parent, read_config(path)
    try:
        file = _validated(_File, given)
        own_lake = _from(folder, "lake", file.lake) if file.lake else None
        models = _from(folder, "models", file.models) if file.models else None
        export = None if file.export is None else export_section(file.export, folder)
        if export:
            _check_exported_names(export, models)
        notify = list(map(alerts.expanded, file.notify))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    if wrong := set(only) - file.jobs.keys():
        raise UsageError(f"{path}: {unknown('job', min(wrong), list(file.jobs))}")
    if models and not models.is_dir():
        raise UsageError(f"{path}: key 'models': there is no folder {models}")
    jobs, schedules = [], {}
    for name, keys in file.jobs.items():
        is_chosen = name in only or not only
        try:
            job, schedules[name] = _job(name, keys, folder, (overrides or {}) if is_chosen else {})
        except UsageError as error:
            raise UsageError(f"{path}: job {name!r}: {error}") from error
        if is_chosen:
            jobs.append(job)
    root = locate(lake or own_lake)
    if export:
        check_target(Lake(root), Path(export.to))
    pipelines = {name: keys["pipeline"] for name, keys in file.jobs.items()}
    return Project(root, jobs, models, export, notify, path, pipelines, schedules)
