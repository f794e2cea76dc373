"""gridlake.toml: jobs, their inputs and their schedules. All of it is checked before any runs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gridlake import pipelines
from gridlake.errors import ModelError, UsageError, unknown
from gridlake.lake import definitions
from gridlake.lake.location import CONFIG_NAME, local_path, locate, path_or_url, read_config
from gridlake.lake.store import Lake
from gridlake.options.declaring import Option, Options
from gridlake.options.pipelines import GridOptions
from gridlake.options.settings import Settings
from gridlake.project import alerts, exports, feeding
from gridlake.project.cron import checked
from gridlake.project.definition import AN_HOUR, Export, Layout, Project, Schedule
from gridlake.project.destinations import destination_of
from gridlake.project.models import names_in
from gridlake.runner.job import Job
from gridlake.spec import builtin, checks
from gridlake.spec.model import PROJECT_SCHEMA, Pipeline

_JOB_DEFAULTS = {"settle": 2, "on_missing": "keep"}  # where they differ from a one-off command's

_Text = Annotated[str, Field(min_length=1)]


class _File(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    lake: _Text | None = None
    models: _Text | None = None
    checks: list[_Text] = []
    notify: list[str] = []
    timeout: Annotated[float, Field(gt=0, le=1e8)] = AN_HOUR
    export: dict[str, Any] | None = None
    jobs: dict[str, dict[str, Any]] = Field(min_length=1)

    @field_validator("notify", "checks", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given


class _Export(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    to: _Text
    tables: list[_Text] = []
    layout: Layout = "single"


class _Entry(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")
    pipeline: str
    inputs: Annotated[list[_Text], Field(min_length=1)] | None = None
    after: list[_Text] = []
    model: _Text | None = None
    cron: str | None = None
    every: Annotated[float, Field(ge=1, le=366 * 86_400)] | None = None
    timezone: str | None = None

    @field_validator("inputs", "after", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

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


def _feeding_model(entry: _Entry, options: type[Options], models: Path | None) -> str | None:
    """The full name of the model that a job takes in place of files, if it takes one."""
    if entry.model is None:
        if entry.inputs is None:
            raise UsageError("key 'inputs' is missing; give it, or the keys 'model' and 'after'")
        return None
    if entry.inputs is not None:
        raise UsageError("give key 'inputs' or key 'model', not both")
    if not entry.after:
        raise UsageError("key 'model' needs key 'after', with the jobs whose runs the model reads")
    if not issubclass(options, GridOptions):
        raise UsageError(f"key 'model': a model gives grids, which {entry.pipeline} does not take")
    name, known = entry.model.removeprefix(f"{PROJECT_SCHEMA}."), names_in(models)
    if not known:
        raise UsageError(f"key 'model' names {name!r}, but the project has no models")
    if name not in known:
        raise UsageError(f"key 'model': {unknown('model', name, known)}")
    return f"{PROJECT_SCHEMA}.{name}"


def _job(
    name: str,
    entry: _Entry,
    pipeline: Pipeline,
    folder: Path,
    models: Path | None,
    overrides: Mapping[str, Any],
) -> Job:
    if entry.cron and entry.every:
        raise UsageError("give key 'cron' or key 'every', not both")
    options = pipelines.loader_of(pipeline).options
    model = _feeding_model(entry, options, models)
    keys = {**({} if model else _JOB_DEFAULTS), **(entry.model_extra or {})}
    for option in (*options.declared(), *Settings.declared()):
        if option.name in keys:
            keys[option.name] = _anchored(folder, option, keys[option.name])
    paths = [path_or_url("key 'inputs'", pattern, folder) for pattern in entry.inputs or ()]
    job = pipelines.job_of(
        pipeline, name, paths, {**keys, **overrides}, list(_Entry.model_fields), folder
    )
    return replace(job, after=tuple(entry.after), model=model)


def _upstream_first(after: Mapping[str, Sequence[str]]) -> list[str]:
    """The jobs that follow none, in the file's order, and then their followers."""
    for name, earlier in after.items():
        if wrong := set(earlier) - after.keys():
            raise UsageError(
                f"job {name!r}: key 'after': {unknown('job', min(wrong), list(after))}"
            )
    sorter = TopologicalSorter(dict.fromkeys(after, ()))
    for name, earlier in after.items():
        sorter.add(name, *earlier)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        circle = " follows ".join(reversed(error.args[1]))
        raise UsageError(f"the jobs follow each other in a circle: {circle}") from error


@contextmanager
def _naming(place: object) -> Iterator[None]:
    try:
        yield
    except (UsageError, ModelError) as error:
        raise UsageError(f"{place}: {error}") from error


def _pipelines(entries: Mapping[str, _Entry], folder: Path) -> dict[str, Pipeline]:
    """By job. Each folder is read once."""
    find = cache(partial(pipelines.find, start=folder))
    by_job: dict[str, Pipeline] = {}
    by_name: dict[str, Pipeline] = {}
    for job, entry in entries.items():
        with _naming(f"job {job!r}"):
            pipeline = find(entry.pipeline)
            by_job[job] = first = by_name.setdefault(pipeline.name, pipeline)
            if first.folder != pipeline.folder:
                raise UsageError(f"{pipeline.folder}: {first.folder} has the same name")
    return by_job


def export_section(given: dict[str, Any], folder: Path = Path()) -> Export:
    try:
        section = _validated(_Export, given)
        return Export(path_or_url("key 'to'", section.to, folder), section.tables, section.layout)
    except UsageError as error:
        raise UsageError(f"[export]: {error}") from error


def _check_exported_names(export: Export, models: Path | None, some: Iterable[Pipeline]) -> None:
    own = names_in(models)
    known = [
        *own,
        *(f"{PROJECT_SCHEMA}.{name}" for name in own),
        *([PROJECT_SCHEMA] if own else []),
    ]
    for table in builtin.with_tables_of([*builtin.pipelines().values(), *some]).values():
        known += [table.full_name, table.schema, table.name]
    if wrong := set(export.tables) - set(known):
        raise UsageError(f"[export]: {unknown('table', min(wrong), sorted(set(known)))}")


def _own_lake(config: Path, named: Path | None) -> Path:
    """The lake that a config runs in when no other is given."""
    if named is None and config == Path(CONFIG_NAME).absolute():  # which need not be read again
        return locate(os.environ.get("GRIDLAKE_LAKE") or "lake")
    return locate(named)


def _is_a_stand_in(project: Project) -> bool:
    """Whether $GRIDLAKE_LAKE names the lake, and the project has run in another."""
    if not os.environ.get("GRIDLAKE_LAKE"):
        return False
    usual = replace(project, lake=locate("lake"))
    if usual.lake != project.lake and usual.owner in Lake(usual.lake).ledger().declared.values():
        return True
    return exports.belongs_to_another_lake(project)


def load(
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    lake: str | Path | None = None,
    content: bytes | None = None,
    alerting: bool = True,
) -> Project:
    """Read a config file, or the `content` that it had.

    If `only` names any jobs, they and their followers are to run, and the others are only checked.
    `overrides` and `lake` come from the command line, and overrule the file. In a lake other than
    its own, a project has no export and no alerts.
    """
    path = (path / CONFIG_NAME if path.is_dir() else path).absolute()
    folder, given = path.parent, read_config(path, content)
    with _naming(path):
        file = _validated(_File, given)
        named_lake = _from(folder, "lake", file.lake) if file.lake else None
        models = _from(folder, "models", file.models) if file.models else None
        export = None if file.export is None else export_section(file.export, folder)
        own_lake = _own_lake(path, named_lake)
        root = locate(lake or own_lake)
        notify = list(map(alerts.expanded, file.notify)) if alerting and root == own_lake else []
        if wrong := set(only) - file.jobs.keys():
            raise UsageError(unknown("job", min(wrong), list(file.jobs)))
        if models and not models.is_dir():
            raise UsageError(f"key 'models': there is no folder {models}")
        with _naming("key 'checks'"):
            check_files = checks.paths_of(
                [str(_from(folder, "checks", each)) for each in file.checks]
            )

        entries = {}
        for name, keys in file.jobs.items():
            with _naming(f"job {name!r}"):
                entries[name] = _validated(_Entry, keys)
        found = _pipelines(entries, folder)
        if export:
            kept = definitions.of_runs(Lake(root), ()).values()
            _check_exported_names(export, models, [*found.values(), *kept])
        after = {name: entry.after for name, entry in entries.items()}
        jobs: dict[str, Job] = {}
        for name in _upstream_first(after):
            is_chosen = not only or name in only or any(each in jobs for each in after[name])
            with _naming(f"job {name!r}"):
                job = _job(
                    name,
                    entries[name],
                    found[name],
                    folder,
                    models,
                    (overrides or {}) if is_chosen else {},
                )
            if is_chosen:
                jobs[name] = job

    project = Project(
        lake=root,
        jobs=list(jobs.values()),
        models=models,
        checks=check_files,
        export=export,
        notify=notify,
        timeout=file.timeout,
        config=path,
        pipelines=found,
        schedules={
            name: Schedule(each.cron, each.every, each.timezone) for name, each in entries.items()
        },
        after=after,
        own_lake=own_lake,
    )
    if export:
        destination_of(Lake(own_lake), export.to)
    if root != own_lake and (export or file.notify):
        note = f"this is not the project's lake, {own_lake}, so there is no export and no alert"
        project = replace(project, export=None, notes=[note])
    elif notify and not named_lake and _is_a_stand_in(project):
        note = "the project has another lake than $GRIDLAKE_LAKE, so there is no alert"
        project = replace(project, notify=(), notes=[note])
    for job in project.jobs:
        if job.model:
            with _naming(f"{path}: job {job.name!r}"):
                feeding.check_model(project, job)
    return project
