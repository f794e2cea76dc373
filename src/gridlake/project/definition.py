"""What a project consists of. A one-off command is a project too, with one job and no config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gridlake.base.errors import GridlakeError
from gridlake.engine.job import Job
from gridlake.lake.history import job_key
from gridlake.lake.store import Lake
from gridlake.spec.model import Pipeline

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
    # By job, also for those of the config that are not to run.
    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    after: Mapping[str, Sequence[str]] = field(default_factory=dict)
    declared_as: Mapping[str, str] = field(default_factory=dict)  # its own name, or its matrix's
    flow: str | None = None  # with no config: the job of the flow that has made this project
    own_lake: Path | None = None  # that of the config, if no other is given
    notes: Sequence[str] = ()  # on what this run leaves out

    @property
    def owner(self) -> str | None:
        """The name under which the lake knows the config or the flow. None for a one-off."""
        if self.config:
            return Lake(self.lake).input_name(self.config.resolve())
        return self.flow and f"the flow of {self.flow}"

    def declaring(self, declared: Mapping[str, str]) -> dict[str, str]:
        """A lake's jobs that count, with their owners, once this project has declared its own.

        Until a config declares some, all jobs count. Then a flow's does if the flow delivers.
        """
        others = {key: owner for key, owner in declared.items() if owner != self.owner}
        own = [job_key(pipeline.name, job) for job, pipeline in self.pipelines.items()]
        if self.flow and others and (self.models or self.export):
            own = list({job_key(job.pipeline.name, job.name) for job in self.jobs} - others.keys())
        return others | dict.fromkeys(own, self.owner or "")

    @property
    def folders(self) -> Folders | None:
        """With no config, the project's folder is the one that holds its models."""
        if self.models is None:
            return None
        return Folders(self.models, (self.config or self.models).resolve().parent)

    @property
    def memory(self) -> int | None:
        """The budget for what comes after the jobs, which is the largest of theirs."""
        return max((job.settings.memory for job in self.jobs if job.settings.memory), default=None)


@dataclass(kw_only=True)
class StageResult:
    """What the models, the checks or the export have to tell."""

    errors: dict[str, GridlakeError] = field(default_factory=dict)  # by the name of what failed
    notes: list[str] = field(default_factory=list)

    def changes(self) -> list[str]:
        """What has been done, in words."""
        return []


def one_off_name(lake: Path, pipeline: str) -> str:
    """The job of a one-off command that names none. It stays out of a config's job of that name."""
    is_taken = job_key(pipeline, pipeline) in Lake(lake).ledger().declared
    return f"{pipeline} one-off" if is_taken else pipeline
