"""Hearing how a project's run is going."""

from typing import Literal

from gridlake.engine.job import Job
from gridlake.engine.results import Outcome

Level = Literal["info", "note", "warning", "error"]


class Observer:
    """Its methods may be called from any thread."""

    def found(self, inputs: int) -> None: ...

    def progress(self, input: str, step: str, done: int, total: int) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...

    def job_finished(self, job: Job, outcomes: list[Outcome]) -> None: ...

    def tell(self, level: Level, text: str) -> None:
        """Hear of something that is not about one input."""
