"""What a project consists of. A one-off command is a project too, with one job and no config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gridlake.runner.job import Job


@dataclass(frozen=True)
class Export:
    """The section [export] of a config."""

    to: str
    tables: Sequence[str] = ()


@dataclass(frozen=True)
class Schedule:
    cron: str | None
    every: float | None
    timezone: str | None

    def __str__(self) -> str:
        if self.every:
            return f"every {self.every:g} s"
        return self.cron or "when started from the UI"


@dataclass(frozen=True)
class Project:
    lake: Path
    jobs: Sequence[Job]  # those to run
    models: Path | None = None
    export: Export | None = None
    notify: Sequence[str] = field(default=(), repr=False)  # which holds secrets
    config: Path | None = None
    # By job, also for those of the config that are not to run.
    pipelines: Mapping[str, str] = field(default_factory=dict)
    schedules: Mapping[str, Schedule] = field(default_factory=dict)

    @property
    def memory(self) -> int | None:
        """The budget for what comes after the jobs, which is the largest of theirs."""
        return max((job.settings.memory for job in self.jobs if job.settings.memory), default=None)
