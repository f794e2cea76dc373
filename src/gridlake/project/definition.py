"""What a project consists of. A one-off command is a project too, with one job and no config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gridlake.base.errors import GridlakeError, UsageError
from gridlake.engine.job import Job
from gridlake.lake.model_index import owner_of, read_index
from gridlake.lake.records import FLOW, DeclaredJob, digest, job_key
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake

Layout = Literal["single", "by_input"]
AN_HOUR = 3600


@dataclass(frozen=True)
class Export:
    """The section [export] of a config."""

    to: str
    tables: Sequence[str] = ()
    layout: Layout = "single"


@dataclass(frozen=True)
class Schedule:
    cron: str | None
    every: float | None
    timezone: str | None

    @property
    def is_set(self) -> bool:
        return bool(self.cron or self.every)

    def __str__(self) -> str:
        if self.every:
            return f"every {self.every:g} s"
        return self.cron or "when started from the UI"


@dataclass(frozen=True)
class Folders:
    models: Path | None
    project: Path  # where the relative paths in a model start
    owner: str | None = None  # the config or flow that has the models


@dataclass(frozen=True)
class ConfigJob:
    """A job as its config declares it, whether or not it is to run just now."""

    name: str
    declared_as: str  # its own name, or its matrix's
    pipeline: str  # a built-in's name, or a folder's path
    inputs: Sequence[str]
    schedule: Schedule
    after: Sequence[str]
    job: Job | None = None
    error: GridlakeError | None = None  # why it has no `job`, such as a mistake in its pipeline

    @property
    def pipeline_name(self) -> str:
        return Path(self.pipeline).name

    @property
    def key(self) -> str:
        return job_key(self.pipeline_name, self.name)

    @property
    def version(self) -> str:
        return self.job.version if self.job else digest(str(self.error))


@dataclass(frozen=True)
class Project:
    lake: Path
    jobs: Sequence[Job]  # those to run, each after those that it follows
    models: Path | None = None
    checks: Sequence[Path] = ()
    export: Export | None = None
    notify: Sequence[str] = field(default=(), repr=False)  # which holds secrets
    timeout: float = AN_HOUR  # seconds for each model and check
    config: Path | None = None
    config_jobs: Mapping[str, ConfigJob] = field(default_factory=dict)  # all of them, by name
    broken: Sequence[ConfigJob] = ()  # those that were to run, and cannot
    flow: str | None = None  # with no config: the job of the flow that has made this project
    own_lake: Path | None = None  # that of the config, if no other is given
    notes: Sequence[str] = ()  # on what this run leaves out

    @property
    def owner(self) -> str | None:
        """The name under which the lake knows the config or the flow. None for a one-off."""
        if self.config:
            return Lake(self.lake).config_name(self.config)
        return self.flow and FLOW + self.flow

    @property
    def all_jobs(self) -> list[Job]:
        """Those that are to run, or with a config all that can."""
        if not self.config:
            return list(self.jobs)
        return [declared.job for declared in self.config_jobs.values() if declared.job]

    def empty_lake(self) -> Snapshot:
        """A lake with no runs, which has the tables of the project's pipelines."""
        empty = Snapshot(Lake(self.lake, dry_run=True), [], [], [], {})
        return empty.with_pipelines(job.pipeline for job in self.all_jobs)

    def debugged(self) -> "Project":
        """The project as `--debug` runs it."""
        return replace(self, jobs=[replace(job, debug=True) for job in self.jobs])

    def declaring(self, before: Mapping[str, DeclaredJob]) -> dict[str, DeclaredJob]:
        """The jobs that a lake's ledger holds, once this project's config has declared its own."""
        owner, declared = self.owner, dict(before)
        if not (self.config and owner):
            return declared
        for key, earlier in before.items():
            if earlier.config == owner:
                declared[key] = replace(earlier, has_left=True)
        for own in self.config_jobs.values():
            declaration = replace(
                before.get(own.key, DeclaredJob(owner)), config=owner, has_left=False
            )
            if job := own.job:  # else it stays as it last was
                declaration = replace(
                    declaration,
                    definition=job.pipeline.definition,
                    keeps_inputs=not job.model and job.settings.on_missing != "retire",
                )
            declared[own.key] = declaration
        return declared

    @property
    def folders(self) -> Folders | None:
        """With no config, the project's folder is the one that holds its models."""
        if self.models is None:
            return None
        return Folders(self.models, (self.config or self.models).resolve().parent, self.owner)

    def folders_in(self, lake: Lake) -> Folders | None:
        """Its `folders`; or some with no models, if it has dropped the models that a lake has."""
        if self.config and not self.models and owner_of(read_index(lake)) == self.owner:
            return Folders(None, self.config.parent, self.owner)
        return self.folders

    @property
    def memory(self) -> int | None:
        """The budget for what comes after the jobs, which is the largest of theirs."""
        return max((job.settings.memory for job in self.jobs if job.settings.memory), default=None)


@dataclass(kw_only=True)
class StageResult:
    """What the models, the checks or the export have to tell."""

    errors: dict[str, GridlakeError] = field(default_factory=dict)  # by the name of what failed
    notes: list[str] = field(default_factory=list)
    obstacle: str | None = None  # why what it reads is not as a new lake would have it

    def changes(self) -> list[str]:
        """What has been done, in words."""
        return []


def one_off_name(lake: Path, pipeline: str, given: str | None) -> str:
    """Name the job of a one-off command or a flow, which may not be one of a config's jobs."""
    opened = Lake(lake)
    configs = {
        key.partition("/")[2]: opened.input_path(declared.config)
        for key, declared in opened.ledger().declared.items()
    }
    if given is None:
        return f"{pipeline} one-off" if pipeline in configs else pipeline
    if isinstance(given, str) and given in configs and configs[given].exists():
        raise UsageError(
            f"the job {given} belongs to {configs[given].resolve()}; run it with "
            f"`gridlake run --job`, or give this one another name"
        )
    return given
