"""gridlake.toml: jobs, their inputs and their schedules. All of it is checked before any runs."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from gridlake.base.errors import ModelError, UsageError, unknown
from gridlake.engine import pipelines
from gridlake.engine.job import Job
from gridlake.lake.history import jobs_named
from gridlake.lake.store import CONFIG_NAME, Lake, local_path, locate, path_or_url, read_config
from gridlake.project import alerts, followers, matrix
from gridlake.project.cron import checked
from gridlake.project.definition import AN_HOUR, ConfigJob, Export, Layout, Project, Schedule
from gridlake.project.destinations import destination_of
from gridlake.project.models import names_in, sources_behind
from gridlake.spec import builtin, loader
from gridlake.spec.model import PROJECT_SCHEMA, Pipeline
from gridlake.spec.options import (
    TIME_LIMIT,
    GridOptions,
    Kind,
    Option,
    Options,
    Settings,
    one_of,
    option,
    text,
)

_SETTLE = 2  # seconds for a job's files; a one-off command does not wait


def _texts(value: Any) -> list[str] | None:
    given = [value] if isinstance(value, str) else value
    is_text = isinstance(given, list | tuple) and all(
        each and isinstance(each, str) for each in given
    )
    return list(given) if is_text else None


def _urls(value: Any) -> list[str]:
    """It refuses none, since that would show them. `alerts.expanded` does."""
    return list(map(str, value if isinstance(value, list | tuple) else [value]))


def _table(value: Any) -> dict[str, Any] | None:
    return value if isinstance(value, dict) else None


def _jobs(value: Any) -> dict[str, Any] | None:
    return value if _table(value) and None not in map(_table, value.values()) else None


def _every(value: Any) -> float | None:
    return value if type(value) in (int, float) and 1 <= value <= 366 * 86_400 else None


def _time_zone(value: Any) -> str | None:
    try:
        return ZoneInfo(value).key
    except (KeyError, ValueError, TypeError, OSError):
        return None


_TEXT = text("some text", "TEXT")
_TEXTS = Kind("some text, or a list of texts", _texts, list[str])


@dataclass(frozen=True, kw_only=True)
class _File(Options):
    lake: str | None = option(None, _TEXT)
    models: str | None = option(None, _TEXT)
    checks: Sequence[str] = option((), _TEXTS)
    notify: Sequence[str] = option((), Kind("a list of URLs", _urls, list[str]))
    timeout: float = option(AN_HOUR, TIME_LIMIT)
    export: dict[str, Any] | None = option(None, Kind("a table, as in [export]", _table, dict))
    jobs: dict[str, dict[str, Any]] = option(None, Kind("tables, as in [jobs.NAME]", _jobs, dict))


@dataclass(frozen=True, kw_only=True)
class _Export(Options):
    to: str = option(None, _TEXT)
    tables: Sequence[str] = option((), _TEXTS)
    layout: Layout = option("single", one_of("single", "by_input"))


@dataclass(frozen=True, kw_only=True)
class _Entry(Options):
    """The keys of a job that are not the options of its pipeline, nor `Settings`."""

    pipeline: str = option(None, _TEXT)
    inputs: Sequence[str] = option((), _TEXTS)
    after: Sequence[str] = option((), _TEXTS)
    model: str | None = option(None, _TEXT)
    cron: str | None = option(None, _TEXT)
    every: float | None = option(None, Kind("from 1 second to 366 days", _every, float))
    timezone: str | None = option(None, Kind("a time zone, such as Europe/Paris", _time_zone, str))
    matrix: dict[str, Any] | None = option(None, Kind("a table of lists", _table, dict))


_ENTRY_KEYS = [each.name for each in _Entry.declared()]
Section = TypeVar("Section", bound=Options)


def _validated(section: type[Section], given: Mapping[str, Any], needed: str) -> Section:
    kinds = {each.name: each.kind for each in section.declared()}
    if wrong := given.keys() - kinds.keys():
        raise UsageError(unknown("key", min(wrong), list(kinds)))
    if given.get(needed) is None:
        raise UsageError(f"key {needed!r} is missing")
    for key, value in given.items():
        if kinds[key].parse(value) is None:
            raise UsageError(f"key {key!r} must be {kinds[key].wanted}, not {value!r}")
    return section(**given)


def _from(folder: Path, key: str, path: str) -> Path:
    return folder / local_path(f"key {key!r}", os.path.expanduser(path))


def _anchored(folder: Path, option: Option, value: object) -> object:
    """An option's value, with any path in it taken from the config's folder."""
    if option.kind.is_path and isinstance(value, list):
        return [_anchored(folder, option, each) for each in value]
    if option.kind.is_path and isinstance(value, str) and value:
        return str(_from(folder, option.name, value))
    return value


def with_paths_from(folder: Path, pipeline: Pipeline, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a job, with the path of each file taken from a folder."""
    keys = dict(given)
    for declared in (*pipelines.loader_of(pipeline).options.declared(), *Settings.declared()):
        if declared.name in keys:
            keys[declared.name] = _anchored(folder, declared, keys[declared.name])
    for further in pipeline.inputs:
        if isinstance(keys.get(further), str):
            keys[further] = str(_from(folder, further, keys[further]))
    return keys


def _feeding_model(entry: _Entry, options: type[Options], models: Path | None) -> str | None:
    """The full name of the model that a job takes in place of files, if it takes one."""
    if entry.model is None:
        if not entry.inputs:
            raise UsageError("key 'inputs' is missing; give it, or the keys 'model' and 'after'")
        return None
    if entry.inputs:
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


def _schedule(entry: _Entry) -> Schedule:
    if entry.cron and entry.every:
        raise UsageError("give key 'cron' or key 'every', not both")
    try:
        return Schedule(entry.cron and checked(entry.cron), entry.every, entry.timezone)
    except ValueError as error:
        raise UsageError(f"key 'cron': {error}") from error


class BrokenPipelineError(UsageError):
    """A mistake in a pipeline's folder, which fails only the jobs that need that pipeline."""


@dataclass
class _Jobs:
    """Makes the jobs of one config."""

    folder: Path
    models: Path | None
    timeout: float
    by_path: dict[Path, Pipeline] = field(default_factory=dict)  # each folder is read once

    def place_of(self, pipeline: str) -> str:
        """A built-in's name as it is, or the path of a folder."""
        path = _from(self.folder, "pipeline", pipeline)
        return pipeline if builtin.find_builtin(pipeline, path) else os.path.abspath(path)

    def _pipeline(self, given: str) -> Pipeline:
        path = Path(self.place_of(given))
        if not (path.is_absolute() and path.is_dir()):
            return pipelines.find(given, self.folder)
        for other in self.by_path:
            if other.name == path.name and other != path:
                raise UsageError(f"{path}: {other} has the same name")
        if path not in self.by_path:
            try:
                self.by_path[path] = pipelines.in_folder(path)
            except UsageError as error:
                raise BrokenPipelineError(str(error)) from error
        return self.by_path[path]

    def job(
        self, name: str, entry: _Entry, given: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> Job:
        pipeline = self._pipeline(entry.pipeline)
        options = pipelines.loader_of(pipeline).options
        model = _feeding_model(entry, options, self.models)
        keys: dict[str, Any] = {} if model else {"settle": _SETTLE}
        if not pipeline.is_builtin:  # a loop of the user's may have no end
            keys["timeout"] = self.timeout
        keys |= {key: value for key, value in given.items() if key not in _ENTRY_KEYS}
        keys = with_paths_from(self.folder, pipeline, keys)
        paths = [path_or_url("key 'inputs'", pattern) for pattern in entry.inputs]
        keys |= overrides
        job = pipelines.job_of(pipeline, name, paths, keys, _ENTRY_KEYS, self.folder)
        return replace(job, after=tuple(entry.after), model=model)

    def following(self, job: Job, parents: Sequence[ConfigJob]) -> Job:
        """Give a job the SQL of its model, once that is known to read only the jobs followed."""
        for parent in parents:
            if parent.error:
                raise BrokenPipelineError(f"it follows {parent.name}, which cannot run")
        if not (job.model and self.models):
            return job
        texts, schemas = sources_behind(self.models, job.model)
        if others := schemas - {parent.pipeline_name for parent in parents}:
            raise UsageError(
                f"{job.model} reads the pipeline {min(others)}, which no job in its key 'after' "
                "runs; add that job there"
            )
        return replace(job, model_sql=texts)


def _upstream_first(after: Mapping[str, Sequence[str]]) -> list[str]:
    """The jobs that follow none, in the file's order, and then their followers."""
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
        kind = type(error) if isinstance(error, UsageError) else UsageError
        raise kind(f"{place}: {error}") from error


def _entries(file: _File) -> tuple[dict[str, _Entry], dict[str, dict[str, Any]], dict[str, str]]:
    """By job, with each matrix expanded: its entry, all its keys, and its name in the file."""
    entries, keys, declared_as = {}, {}, {}
    for name, given in file.jobs.items():
        with _naming(f"job {name!r}"):
            own = {key: value for key, value in given.items() if key in _ENTRY_KEYS}
            entry = _validated(_Entry, own, "pipeline")
            for job, its_keys in matrix.expanded(name, given, _ENTRY_KEYS).items():
                if job in entries:
                    raise UsageError(f"two jobs are named {job!r}")
                entries[job], keys[job], declared_as[job] = entry, its_keys, name
    for job, entry in entries.items():
        with _naming(f"job {declared_as[job]!r}: key 'after'"):
            entries[job] = replace(entry, after=jobs_named(entry.after, entries))
    return entries, keys, declared_as


def export_section(given: dict[str, Any], folder: Path = Path()) -> Export:
    try:
        section = _validated(_Export, given, "to")
        return Export(path_or_url("key 'to'", section.to, folder), section.tables, section.layout)
    except UsageError as error:
        raise UsageError(f"[export]: {error}") from error


def _check_exported_names(export: Export, models: Path | None, jobs: Collection[ConfigJob]) -> None:
    own = names_in(models)
    known = [
        *own,
        *(f"{PROJECT_SCHEMA}.{name}" for name in own),
        *([PROJECT_SCHEMA] if own else []),
    ]
    some = [declared.job.pipeline for declared in jobs if declared.job]
    for table in builtin.with_tables_of([*builtin.pipelines().values(), *some]).values():
        known += [table.full_name, table.schema, table.name]
    if any(declared.error for declared in jobs):  # the tables of a broken pipeline are unknown
        return
    if wrong := set(export.tables) - set(known):
        raise UsageError(f"[export]: {unknown('table', min(wrong), sorted(set(known)))}")


def _own_lake(config: Path, named: Path | None) -> Path:
    """The lake that a config runs in when no other is given."""
    if named is None and config == Path(CONFIG_NAME).absolute():  # which need not be read again
        return locate(os.environ.get("GRIDLAKE_LAKE") or "lake")
    return locate(named)


def load(
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    lake: str | Path | None = None,
    content: bytes | None = None,
    alerting: bool = True,
    was_good: bool = False,
) -> Project:
    """Read a config file, or the `content` that it had.

    If `only` names any jobs, they and their followers are to run, and the others are only checked.
    `overrides` and `lake` come from the command line, and overrule the file. In a lake other than
    its own, a project has no export and no alerts.

    A mistake in a pipeline's folder breaks only its jobs and their followers. If the content
    `was_good`, so does any other mistake in a job, since that must lie in a file that it names.
    """
    path = (path / CONFIG_NAME if path.is_dir() else path).absolute()
    folder, given = path.parent, read_config(path, content)
    with _naming(path):
        file = _validated(_File, given, "jobs")
        named_lake = _from(folder, "lake", file.lake) if file.lake else None
        models = _from(folder, "models", file.models) if file.models else None
        export = None if file.export is None else export_section(file.export, folder)
        own_lake = _own_lake(path, named_lake)
        root = locate(lake or own_lake)
        notify = list(map(alerts.expanded, file.notify)) if alerting and root == own_lake else []
        entries, keys, declared_as = _entries(file)
        only = jobs_named(only, entries)
        if models and not models.is_dir():
            raise UsageError(f"key 'models': there is no folder {models}")
        with _naming("key 'checks'"):
            check_files = loader.check_paths(
                [str(_from(folder, "checks", each)) for each in file.checks]
            )

        maker = _Jobs(folder, models, file.timeout)
        config_jobs: dict[str, ConfigJob] = {}
        chosen: list[str] = []
        for name in _upstream_first({name: entry.after for name, entry in entries.items()}):
            entry, flags = entries[name], {}
            if not only or name in only or set(chosen).intersection(entry.after):
                chosen.append(name)
                flags = dict(overrides or {})
            with _naming(f"job {declared_as[name]!r}"):
                place, schedule = maker.place_of(entry.pipeline), _schedule(entry)
            declared = ConfigJob(
                name, declared_as[name], place, entry.inputs, schedule, entry.after
            )
            try:
                with _naming(f"job {name!r}"):
                    job = maker.job(name, entry, keys[name], flags)
                    job = maker.following(job, [config_jobs[parent] for parent in entry.after])
                config_jobs[name] = replace(declared, job=job)
            except UsageError as error:
                if not (was_good or isinstance(error, BrokenPipelineError)):
                    raise
                config_jobs[name] = replace(declared, error=error)
        if export:
            _check_exported_names(export, models, config_jobs.values())

    to_run = [config_jobs[name] for name in chosen]
    project = Project(
        lake=root,
        jobs=[declared.job for declared in to_run if declared.job],
        models=models,
        checks=check_files,
        export=export,
        notify=notify,
        timeout=file.timeout,
        config=path,
        config_jobs=config_jobs,
        broken=[declared for declared in to_run if declared.error],
        own_lake=own_lake,
    )
    if export:
        destination_of(Lake(own_lake), export.to)
    if root != own_lake and (export or file.notify):
        note = f"this is not the project's lake, {own_lake}, so there is no export and no alert"
        project = replace(project, export=None, notes=[note])
    for job in project.jobs:
        if job.model and not was_good:
            with _naming(f"{path}: job {job.name!r}"):
                followers.check_model(project, job)
    return project
