"""Loading gridlake.toml as a `Project`. All of it is checked before any job runs.

The file has keys at its top level, a section [export], and a section [jobs.NAME] for each job or
matrix of jobs. A job is *broken* if a mistake keeps it from running while the others still can. A
job *follows* those that its key `after` names, which are its *parents*.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from gridlake.base.errors import ModelError, UsageError, unknown
from gridlake.engine import job_setup, loaders, pipelines
from gridlake.engine.job import Job
from gridlake.lake.history import jobs_named
from gridlake.lake.store import CONFIG_NAME, Lake, local_path, locate, path_or_url, read_config
from gridlake.project import alerts, followers, matrix
from gridlake.project.cron import check_schedule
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


# Each parser returns a key's value, or None if the key cannot have that value.


def _parse_texts(value: Any) -> list[str] | None:
    texts = [value] if isinstance(value, str) else value
    if isinstance(texts, list | tuple) and all(isinstance(item, str) and item for item in texts):
        return list(texts)
    return None


def _parse_urls(value: Any) -> list[str]:
    """Accept any value, since a refusal would show its secrets. `alerts.expand_url` checks them."""
    urls = value if isinstance(value, list | tuple) else [value]
    return [str(url) for url in urls]


def _parse_table(value: Any) -> dict[str, Any] | None:
    return value if isinstance(value, dict) else None


def _parse_jobs(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict) and value and all(isinstance(job, dict) for job in value.values()):
        return value
    return None


def _parse_interval(value: Any) -> float | None:
    return value if type(value) in (int, float) and 1 <= value <= 366 * 86_400 else None


def _parse_time_zone(value: Any) -> str | None:
    try:
        return ZoneInfo(value).key
    except (KeyError, ValueError, TypeError, OSError):
        return None


_TEXT = text("some text", "TEXT")
_TEXTS = Kind("some text, or a list of texts", _parse_texts, list[str])


@dataclass(frozen=True, kw_only=True)
class _TopLevelKeys(Options):
    lake: str | None = option(None, _TEXT)
    models: str | None = option(None, _TEXT)
    checks: Sequence[str] = option((), _TEXTS)
    notify: Sequence[str] = option((), Kind("a list of URLs", _parse_urls, list[str]))
    timeout: float = option(AN_HOUR, TIME_LIMIT)
    export: dict[str, Any] | None = option(
        None, Kind("a table, as in [export]", _parse_table, dict)
    )
    jobs: dict[str, dict[str, Any]] = option(
        None, Kind("tables, as in [jobs.NAME]", _parse_jobs, dict)
    )


@dataclass(frozen=True, kw_only=True)
class _ExportKeys(Options):
    to: str = option(None, _TEXT)
    tables: Sequence[str] = option((), _TEXTS)
    layout: Layout = option("single", one_of("single", "by_input"))


@dataclass(frozen=True, kw_only=True)
class _JobKeys(Options):
    """The keys of a job that are not the options of its pipeline, nor `Settings`."""

    pipeline: str = option(None, _TEXT)
    inputs: Sequence[str] = option((), _TEXTS)
    after: Sequence[str] = option((), _TEXTS)
    model: str | None = option(None, _TEXT)
    cron: str | None = option(None, _TEXT)
    every: float | None = option(None, Kind("from 1 second to 366 days", _parse_interval, float))
    timezone: str | None = option(
        None, Kind("a time zone, such as Europe/Paris", _parse_time_zone, str)
    )
    matrix: dict[str, Any] | None = option(None, Kind("a table of lists", _parse_table, dict))


_JOB_KEY_NAMES = [key.name for key in _JobKeys.declared()]
Section = TypeVar("Section", bound=Options)


@dataclass(frozen=True)
class _JobEntry:
    """One job as the file gives it, once any matrix is expanded."""

    name: str
    declared_as: str  # the name of its section
    keys: _JobKeys
    all_keys: Mapping[str, Any]  # with its options and settings, which are not yet checked


def _validated(section: type[Section], given: Mapping[str, Any], required: str) -> Section:
    """Return a section with the `given` keys, unless one is unknown, missing or of a wrong kind."""
    kinds = {key.name: key.kind for key in section.declared()}
    if unknown_keys := given.keys() - kinds.keys():
        raise UsageError(unknown("key", min(unknown_keys), list(kinds)))
    if given.get(required) is None:
        raise UsageError(f"key {required!r} is missing")
    for key, value in given.items():
        if kinds[key].parse(value) is None:
            raise UsageError(f"key {key!r} must be {kinds[key].wanted}, not {value!r}")
    return section(**given)


def _path_from(folder: Path, key: str, path: str) -> Path:
    """Return the local path that a key gives, starting at a folder if it is relative."""
    return folder / local_path(f"key {key!r}", os.path.expanduser(path))


def _value_with_paths_from(folder: Path, option: Option, value: object) -> object:
    """Return an option's value, with any relative path in it starting at a folder."""
    if option.kind.is_path and isinstance(value, list):
        return [_value_with_paths_from(folder, option, item) for item in value]
    if option.kind.is_path and isinstance(value, str) and value:
        return str(_path_from(folder, option.name, value))
    return value


def with_paths_from(folder: Path, pipeline: Pipeline, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of a job, with the relative path of each file starting at a folder."""
    keys = dict(given)
    for declared in (*loaders.loader_of(pipeline).options.declared(), *Settings.declared()):
        if declared.name in keys:
            keys[declared.name] = _value_with_paths_from(folder, declared, keys[declared.name])
    for input_name in pipeline.inputs:
        if isinstance(keys.get(input_name), str):
            keys[input_name] = str(_path_from(folder, input_name, keys[input_name]))
    return keys


def _feeding_model(keys: _JobKeys, options: type[Options], models: Path | None) -> str | None:
    """Return the full name of the model that a job takes in place of files, if it takes one."""
    if keys.model is None:
        if not keys.inputs:
            raise UsageError("key 'inputs' is missing; give it, or the keys 'model' and 'after'")
        return None
    if keys.inputs:
        raise UsageError("give key 'inputs' or key 'model', not both")
    if not keys.after:
        raise UsageError("key 'model' needs key 'after', with the jobs whose runs the model reads")
    if not issubclass(options, GridOptions):
        raise UsageError(f"key 'model': a model gives grids, which {keys.pipeline} does not take")
    name = keys.model.removeprefix(f"{PROJECT_SCHEMA}.")
    known = names_in(models)
    if not known:
        raise UsageError(f"key 'model' names {name!r}, but the project has no models")
    if name not in known:
        raise UsageError(f"key 'model': {unknown('model', name, known)}")
    return f"{PROJECT_SCHEMA}.{name}"


def _schedule(keys: _JobKeys) -> Schedule:
    if keys.cron and keys.every:
        raise UsageError("give key 'cron' or key 'every', not both")
    try:
        cron = check_schedule(keys.cron) if keys.cron else None
    except ValueError as error:
        raise UsageError(f"key 'cron': {error}") from error
    return Schedule(cron, keys.every, keys.timezone)


class BrokenPipelineError(UsageError):
    """A mistake in a pipeline's folder, which fails only the jobs that need that pipeline."""


@dataclass
class _JobFactory:
    """Makes the jobs of one config."""

    folder: Path
    models: Path | None
    timeout: float
    was_good: bool  # as for `load`
    config_jobs: dict[str, ConfigJob] = field(default_factory=dict)  # those made so far, by name
    _loaded: dict[Path, Pipeline] = field(default_factory=dict)  # each folder is read once

    def add(self, entry: _JobEntry, overrides: Mapping[str, Any]) -> None:
        """Add a job to `config_jobs`, with its error if it is broken. Its parents come first."""
        keys = entry.keys
        with _errors_prefixed(f"job {entry.declared_as!r}"):
            pipeline = self._name_or_path(keys.pipeline)
            schedule = _schedule(keys)
        config_job = ConfigJob(
            entry.name, entry.declared_as, pipeline, keys.inputs, schedule, keys.after
        )
        try:
            with _errors_prefixed(f"job {entry.name!r}"):
                job = self._job(entry, overrides)
                job = self._linked_to_parents(job)
            self.config_jobs[entry.name] = replace(config_job, job=job)
        except UsageError as error:
            if not (self.was_good or isinstance(error, BrokenPipelineError)):
                raise
            self.config_jobs[entry.name] = replace(config_job, error=error)

    def _name_or_path(self, pipeline: str) -> str:
        """Return a built-in's name as it is, or the absolute path of a pipeline's folder."""
        path = _path_from(self.folder, "pipeline", pipeline)
        return pipeline if builtin.find_builtin(pipeline, path) else os.path.abspath(path)

    def _pipeline(self, given: str) -> Pipeline:
        path = Path(self._name_or_path(given))
        if not (path.is_absolute() and path.is_dir()):
            return pipelines.find(given, self.folder)
        for loaded_path in self._loaded:
            if loaded_path.name == path.name and loaded_path != path:
                raise UsageError(f"{path}: {loaded_path} has the same name")
        if path not in self._loaded:
            try:
                self._loaded[path] = pipelines.in_folder(path)
            except UsageError as error:
                raise BrokenPipelineError(str(error)) from error
        return self._loaded[path]

    def _job(self, entry: _JobEntry, overrides: Mapping[str, Any]) -> Job:
        pipeline = self._pipeline(entry.keys.pipeline)
        model = _feeding_model(entry.keys, loaders.loader_of(pipeline).options, self.models)
        options: dict[str, Any] = {} if model else {"settle": _SETTLE}
        if not pipeline.is_builtin:  # a loop of the user's may have no end
            options["timeout"] = self.timeout
        options |= {
            key: value for key, value in entry.all_keys.items() if key not in _JOB_KEY_NAMES
        }
        options = with_paths_from(self.folder, pipeline, options)
        options |= overrides
        paths = [path_or_url("key 'inputs'", pattern) for pattern in entry.keys.inputs]
        job = job_setup.job_of(pipeline, entry.name, paths, options, _JOB_KEY_NAMES, self.folder)
        return replace(job, after=tuple(entry.keys.after), model=model)

    def _linked_to_parents(self, job: Job) -> Job:
        """Check that a job's parents can run and are all that its model reads; add that SQL."""
        parents = [self.config_jobs[name] for name in job.after]
        for parent in parents:
            if parent.error:
                raise BrokenPipelineError(f"it follows {parent.name}, which cannot run")
        if not (job.model and self.models):
            return job
        texts, pipelines_read = sources_behind(self.models, job.model)
        if unfollowed := pipelines_read - {parent.pipeline_name for parent in parents}:
            raise UsageError(
                f"{job.model} reads the pipeline {min(unfollowed)}, which no job in its key "
                "'after' runs; add that job there"
            )
        return replace(job, model_sql=texts)


def _upstream_first(entries: Mapping[str, _JobEntry]) -> list[_JobEntry]:
    """Sort jobs: first those that follow none, in the file's order, and then their followers."""
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(entries, ()))
    for name, entry in entries.items():
        sorter.add(name, *entry.keys.after)
    try:
        return [entries[name] for name in sorter.static_order()]
    except CycleError as error:
        circle = " follows ".join(reversed(error.args[1]))
        raise UsageError(f"the jobs follow each other in a circle: {circle}") from error


def _jobs_to_run(entries: Sequence[_JobEntry], only: Collection[str]) -> set[str]:
    """Return the jobs that `only` names and their followers, or all. Parents must come first."""
    chosen: set[str] = set()
    for entry in entries:
        if not only or entry.name in only or chosen.intersection(entry.keys.after):
            chosen.add(entry.name)
    return chosen


@contextmanager
def _errors_prefixed(place: object) -> Iterator[None]:
    """Start the message of any mistake in the block with its `place`, and make it a UsageError."""
    try:
        yield
    except (UsageError, ModelError) as error:
        kind = type(error) if isinstance(error, UsageError) else UsageError
        raise kind(f"{place}: {error}") from error


def _job_entries(sections: Mapping[str, dict[str, Any]]) -> dict[str, _JobEntry]:
    """Return the jobs of the sections [jobs.NAME] by name, with each matrix expanded."""
    entries: dict[str, _JobEntry] = {}
    for declared_as, section in sections.items():
        with _errors_prefixed(f"job {declared_as!r}"):
            given = {key: value for key, value in section.items() if key in _JOB_KEY_NAMES}
            keys = _validated(_JobKeys, given, required="pipeline")
            for name, all_keys in matrix.expand(declared_as, section, _JOB_KEY_NAMES).items():
                if name in entries:
                    raise UsageError(f"two jobs are named {name!r}")
                entries[name] = _JobEntry(name, declared_as, keys, all_keys)
    for name, entry in entries.items():  # in `after`, a matrix's name stands for all its jobs
        with _errors_prefixed(f"job {entry.declared_as!r}: key 'after'"):
            parents = jobs_named(entry.keys.after, entries)
            entries[name] = replace(entry, keys=replace(entry.keys, after=parents))
    return entries


def export_section(given: dict[str, Any], folder: Path = Path()) -> Export:
    """Check the keys of [export], and return them with a relative `to` starting at `folder`."""
    try:
        section = _validated(_ExportKeys, given, required="to")
        return Export(path_or_url("key 'to'", section.to, folder), section.tables, section.layout)
    except UsageError as error:
        raise UsageError(f"[export]: {error}") from error


def _check_exported_names(export: Export, models: Path | None, jobs: Collection[ConfigJob]) -> None:
    """Refuse a name in the export's `tables` that stands for no table, model or pipeline."""
    known: set[str] = set()
    for name in names_in(models):
        known |= {f"{PROJECT_SCHEMA}.{name}", PROJECT_SCHEMA, name}
    job_pipelines = [config_job.job.pipeline for config_job in jobs if config_job.job]
    for table in builtin.tables_by_full_name(
        [*builtin.pipelines().values(), *job_pipelines]
    ).values():
        known |= {table.full_name, table.schema, table.name}
    if any(config_job.error for config_job in jobs):  # a broken pipeline's tables are unknown
        return
    if unknown_names := set(export.tables) - known:
        raise UsageError(f"[export]: {unknown('table', min(unknown_names), sorted(known))}")


def _paths_of_checks(folder: Path, patterns: Sequence[str]) -> Sequence[Path]:
    """Return the files of the project's checks."""
    with _errors_prefixed("key 'checks'"):
        paths = [str(_path_from(folder, "checks", pattern)) for pattern in patterns]
        return loader.check_paths(paths)


def _check_feeding_models(project: Project) -> None:
    """Refuse a model that lacks a column which the job that it feeds needs."""
    for job in project.jobs:
        if job.model:
            with _errors_prefixed(f"{project.config}: job {job.name!r}"):
                followers.check_model(project, job)


def _own_lake(config: Path, named: Path | None) -> Path:
    """Return the lake that a config runs in when no other is given. `named` is its key `lake`."""
    if named is None and config == Path(CONFIG_NAME).absolute():
        # `locate` would read this same file again, to look for that key.
        return locate(os.environ.get("GRIDLAKE_LAKE") or "lake")
    return locate(named)


def _read_project(
    path: Path,
    file: _TopLevelKeys,
    overrides: Mapping[str, Any],
    only: Sequence[str],
    lake: str | Path | None,
    alerting: bool,
    was_good: bool,
) -> Project:
    """Make the project that a config's keys describe. The parameters are those of `load`."""
    folder = path.parent
    named_lake = _path_from(folder, "lake", file.lake) if file.lake else None
    models = _path_from(folder, "models", file.models) if file.models else None
    export = None if file.export is None else export_section(file.export, folder)
    own_lake = _own_lake(path, named_lake)
    root = locate(lake or own_lake)
    notify = []
    if alerting and root == own_lake:
        notify = [alerts.expand_url(url) for url in file.notify]
    entries = _job_entries(file.jobs)
    only = jobs_named(only, entries)
    if models and not models.is_dir():
        raise UsageError(f"key 'models': there is no folder {models}")
    checks = _paths_of_checks(folder, file.checks)

    in_order = _upstream_first(entries)
    chosen = _jobs_to_run(in_order, only)
    factory = _JobFactory(folder, models, file.timeout, was_good)
    for entry in in_order:
        factory.add(entry, overrides if entry.name in chosen else {})
    if export:
        _check_exported_names(export, models, factory.config_jobs.values())

    to_run = [config_job for name, config_job in factory.config_jobs.items() if name in chosen]
    return Project(
        lake=root,
        jobs=[config_job.job for config_job in to_run if config_job.job],
        models=models,
        checks=checks,
        export=export,
        notify=notify,
        timeout=file.timeout,
        config=path,
        config_jobs=factory.config_jobs,
        broken=[config_job for config_job in to_run if config_job.error],
        own_lake=own_lake,
    )


def load(
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    lake: str | Path | None = None,
    content: bytes | None = None,
    alerting: bool = True,
    was_good: bool = False,
) -> Project:
    """Return the project of a config file, or of the `content` that the file had.

    If `only` names any jobs, they and their followers are to run, and the others are only checked.
    `overrides` and `lake` come from the command line, and overrule the file. In a lake other than
    its own, a project has no export and no alerts. Without `alerting`, the URLs of the alerts are
    left out, so the variables in them need not be set.

    A mistake in a pipeline's folder breaks only its jobs and their followers. If the content
    `was_good`, so does any other mistake in a job, since that must lie in a file that it names.
    """
    if path.is_dir():
        path = path / CONFIG_NAME
    path = path.absolute()
    given = read_config(path, content)
    with _errors_prefixed(path):
        file = _validated(_TopLevelKeys, given, required="jobs")
        project = _read_project(path, file, overrides or {}, only, lake, alerting, was_good)

    own_lake = project.own_lake
    assert own_lake
    if project.export:
        destination_of(Lake(own_lake), project.export.to)  # refuses one that cannot be used
    if project.lake != own_lake and (project.export or file.notify):
        note = f"this is not the project's lake, {own_lake}, so there is no export and no alert"
        project = replace(project, export=None, notes=[note])
    if not was_good:
        _check_feeding_models(project)
    return project
