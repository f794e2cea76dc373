"""What a project consists of. A one-off command is a project too, with one job and no config.

A project's *owner* is the name under which a lake knows its config or its flow, so that several can
share one lake. A config *declares* its jobs in the lake's ledger. The *stages* of a project's run
come after its jobs: the models, the checks and the export.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from gridlake.base.errors import GridlakeError, UsageError
from gridlake.engine.job import Job
from gridlake.lake.model_index import owner_of, read_index
from gridlake.lake.records import FLOW_PREFIX, DeclaredJob, digest, job_key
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
    """When `serve` runs a job: by a cron line, `every` so many seconds, or only on request."""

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
class ModelFolders:
    """Where a project's models lie, and whose they are."""

    models: Path | None  # None if the project has no models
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
        """The job's key in the lake's ledger."""
        return job_key(self.pipeline_name, self.name)

    @property
    def version(self) -> str:
        """A digest that changes when the job does, or the error that keeps it from running."""
        return self.job.version if self.job else digest(str(self.error))


@dataclass(frozen=True)
class Project:
    """The jobs to run in a lake, and the models, checks, export and alerts that follow them."""

    lake: Path
    jobs: Sequence[Job]  # those to run, each after those that it follows
    models: Path | None = None
    checks: Sequence[Path] = ()
    export: Export | None = None
    notify: Sequence[str] = field(default=(), repr=False)  # URLs, which hold secrets
    timeout: float = AN_HOUR  # seconds for each model and check
    config: Path | None = None
    config_jobs: Mapping[str, ConfigJob] = field(default_factory=dict)  # all of them, by name
    broken: Sequence[ConfigJob] = ()  # those that were to run, and cannot
    flow: str | None = None  # with no config: the job of the flow that has made this project
    own_lake: Path | None = None  # the config's lake, which `lake` is unless another was given
    notes: Sequence[str] = ()  # for the user, on what this run leaves out

    @property
    def owner(self) -> str | None:
        """The name under which the lake knows the config or the flow. None for a one-off."""
        if self.config:
            return Lake(self.lake).config_name(self.config)
        if self.flow:
            return FLOW_PREFIX + self.flow
        return None

    @property
    def all_jobs(self) -> list[Job]:
        """Every job of the config that can run, chosen or not. With no config, these are `jobs`."""
        if not self.config:
            return list(self.jobs)
        return [declared.job for declared in self.config_jobs.values() if declared.job]

    def empty_lake(self) -> Snapshot:
        """Return a snapshot with no runs, which has the tables of the project's pipelines."""
        empty = Snapshot(Lake(self.lake, dry_run=True), [], [], [], {})
        return empty.with_pipelines(job.pipeline for job in self.all_jobs)

    def with_debug(self) -> "Project":
        """Return the project as `--debug` runs it."""
        return replace(self, jobs=[replace(job, debug=True) for job in self.jobs])

    def updated_declarations(self, before: Mapping[str, DeclaredJob]) -> dict[str, DeclaredJob]:
        """Return a ledger's declared jobs, with those of this project's config brought up to date.

        A job that the config no longer has stays, and is marked as having left.
        """
        owner = self.owner
        declared = dict(before)
        if not (self.config and owner):
            return declared
        for key, earlier in before.items():
            if earlier.config == owner:
                declared[key] = replace(earlier, has_left=True)
        for config_job in self.config_jobs.values():
            earlier = before.get(config_job.key, DeclaredJob(owner))
            declaration = replace(earlier, config=owner, has_left=False)
            if job := config_job.job:  # a broken job stays as it last was
                declaration = replace(
                    declaration,
                    definition=job.pipeline.definition,
                    keeps_inputs=not job.model and job.settings.on_missing != "retire",
                )
            declared[config_job.key] = declaration
        return declared

    def parent_keys(self, job: Job) -> set[str]:
        """Return the ledger's keys of the jobs that a job follows."""
        return {self.config_jobs[name].key for name in job.after}

    @property
    def folders(self) -> ModelFolders | None:
        """Where the project's models lie, or None if it has none.

        With no config, the project's folder is the one that holds the folder of models.
        """
        if self.models is None:
            return None
        return ModelFolders(self.models, (self.config or self.models).resolve().parent, self.owner)

    def folders_in(self, lake: Lake) -> ModelFolders | None:
        """Return the folders from which to publish models in a lake, or None to leave its own.

        If the config has dropped the models that it once published there, these are folders with no
        models, so that publishing removes them.
        """
        if self.config and not self.models and owner_of(read_index(lake)) == self.owner:
            return ModelFolders(None, self.config.parent, self.owner)
        return self.folders

    @property
    def memory(self) -> int | None:
        """The memory budget for the stages after the jobs, which is the largest of the jobs'."""
        return max((job.settings.memory for job in self.jobs if job.settings.memory), default=None)


@dataclass(kw_only=True)
class StageResult:
    """What the models, the checks or the export have to tell."""

    errors: dict[str, GridlakeError] = field(default_factory=dict)  # by the name of what failed
    notes: list[str] = field(default_factory=list)
    obstacle: str | None = None  # why what it reads is not as a new lake would have it

    def changes(self) -> list[str]:
        """Return a line for the user about each thing that the stage has done."""
        return []


def one_off_name(lake: Path, pipeline: str, given: str | None) -> str:
    """Return the job name of a one-off command or a flow: the `given` one, or its pipeline's.

    It may not be the name of a config's job in that lake.
    """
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
