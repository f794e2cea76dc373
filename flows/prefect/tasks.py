"""What a run shows in Prefect: a task for each step, its log lines and its summary artifact.

A flow run is `unattended` if nobody waits for it, as under `gridlake serve`. A missing or arriving
file is then no failure, and its log lines are printed too.
"""

import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from prefect import Task, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from gridlake.base.errors import GridlakeError, InputBusyError, NoInputError, without_credentials
from gridlake.base.text import printable
from gridlake.engine.attempts import RETRY_DELAYS, Attempt, is_io_fault
from gridlake.engine.job import Job, Level, Observer
from gridlake.engine.results import Failure, Outcome
from gridlake.flows.executor import Executor, Value
from gridlake.lake.records import digest

_MOST_ROWS = 200
_PROGRESS_SECONDS = 10
_LEVELS = {
    "debug": logging.INFO,
    "info": logging.INFO,
    "note": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
}


class LocalWork:
    """Work that stays in this process.

    Prefect pickles a flow and its running tasks to send them along to Dask workers. Those never
    call this work, and could not be sent all that it holds.
    """

    def __init__(self, work: Callable[[], Any] | None = None) -> None:
        self.work = work

    def __call__(self) -> Any:
        assert self.work
        return self.work()

    def __reduce__(self) -> tuple[type["LocalWork"], tuple[()]]:
        return LocalWork, ()


def _worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    """Whether a task has failed in reading or writing, which may go well the next time."""
    error = state.result(raise_on_failure=False, _sync=True)  # type: ignore[call-overload]
    return isinstance(error, BaseException) and is_io_fault(error)


@task(
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=list(RETRY_DELAYS),
    retry_condition_fn=_worth_retrying,
)
def _call(work: Callable[[], Any]) -> Any:
    return work()


def named_task(name: str, about: str) -> Task[..., Any]:
    """Return a task that calls its parameter `work`, and shows as `name: about`.

    That parameter is a function, whose contents Prefect does not walk.
    """
    return _call.with_options(name=name, task_run_name=lambda: f"{name}: {about}")


class TaskExecutor(Executor):
    """Makes a task of each step. Bands and rounds stay inside it, so a long run floods nothing."""

    def step(
        self, name: str, input: str, work: Callable[[], Value], after: Sequence[object]
    ) -> Value:
        """Take one step of a run as a task."""
        self.observer.progress(input, name, 0, 0)
        # Prefect knows which task gave each result, and draws an edge from that task.
        result: Value = named_task(name, input)(LocalWork(work), wait_for=list(after))
        return result

    def _batch_size(self, attempts: list[Attempt]) -> int:
        return 1  # so that every step of every input shows as a task of its own


def say(text: str) -> None:
    """Print a line on the console of `serve`."""
    print(f"{datetime.now():%Y-%m-%d %H:%M:%S} {printable(without_credentials(text))}", flush=True)


def run_name(what: str) -> str:
    """Return a flow run's name for the UI, in place of a random one."""
    return f"{what} {datetime.now():%Y-%m-%d %H:%M:%S}"


def _is_failure(outcome: Outcome, unattended: bool) -> bool:
    """Whether an outcome should fail its flow run.

    On a schedule, an empty inbox or a file that is still arriving is nothing wrong.
    """
    if not isinstance(outcome, Failure):
        return False
    is_missing_or_arriving = isinstance(outcome.error, NoInputError | InputBusyError)
    return not (unattended and is_missing_or_arriving)


def first_error(outcomes: list[Outcome], unattended: bool) -> GridlakeError | None:
    """Return the error of the first outcome that should fail its flow run, if there is one."""
    for outcome in outcomes:
        if isinstance(outcome, Failure) and _is_failure(outcome, unattended):
            return outcome.error
    return None


def _figures_or_error(outcome: Outcome) -> str:
    if isinstance(outcome, Failure):
        return str(outcome.error)
    return ", ".join(f"{name} {value}" for name, value in outcome.summary.items())


@dataclass
class FlowLog(Observer):
    """Writes the log of the flow run in which it is made, and tells the flow's `caller` too."""

    caller: Observer
    unattended: bool
    logger: "logging.Logger | logging.LoggerAdapter[logging.Logger]" = field(
        default_factory=get_run_logger
    )
    next_progress_at: float = 0

    def log(self, level: Level, text: str) -> None:
        """Write a line to the flow run's log, and if it is unattended to the console too."""
        self.logger.log(_LEVELS[level], "%s", printable(without_credentials(text)))
        if self.unattended:
            say(text)

    def found(self, inputs: int) -> None:
        """Pass on how many inputs a job has, and put off the next line about progress."""
        self.caller.found(inputs)
        self.next_progress_at = time.monotonic() + _PROGRESS_SECONDS

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        """Pass on how far a step has come, and log its band every so often."""
        self.caller.progress(input, step, done, total)
        if total and time.monotonic() > self.next_progress_at:
            self.next_progress_at = time.monotonic() + _PROGRESS_SECONDS
            self.log("info", f"{input}: {step}, band {done} of {total}")

    def finished(self, outcome: Outcome) -> None:
        """Pass on an input's outcome, and log it unless the input is unchanged."""
        self.caller.finished(outcome)
        if _is_failure(outcome, self.unattended):
            self.log("error", f"{outcome.job}: error: {_figures_or_error(outcome)}")
        elif isinstance(outcome, Failure):
            self.log("info", f"{outcome.job}: {outcome.error}")
        elif outcome.status == "ok":
            line = f"{outcome.job}: {outcome.input}: {_figures_or_error(outcome)}"
            self.log("info", "; ".join([line, *outcome.notes]))

    def job_finished(self, job: Job, outcomes: list[Outcome]) -> None:
        """Pass on a job's outcomes, make its summary artifact, and log its counts."""
        self.caller.job_finished(job, outcomes)
        _publish_summary(job.name, outcomes, self.unattended)
        self.logger.info("%s", status_counts(outcomes, self.unattended))

    def tell(self, level: Level, text: str) -> None:
        """Pass on a message, and log it."""
        self.caller.tell(level, text)
        self.log(level, f"error: {text}" if level == "error" else text)


def _escape_markdown(text: str) -> str:
    """Write punctuation as character references, which Markdown never takes for markup or links."""
    punctuation = r"[^A-Za-z0-9 ,\x80-\U0010ffff]"
    return re.sub(punctuation, lambda match: f"&#{ord(match[0])};", printable(text))


def _by_status(outcomes: list[Outcome], unattended: bool) -> dict[str, list[Outcome]]:
    """Group outcomes by status, failures first. A failure that is nothing wrong is `skipped`."""
    groups: dict[str, list[Outcome]] = {"failed": [], "ok": [], "skipped": [], "unchanged": []}
    for outcome in outcomes:
        skipped = isinstance(outcome, Failure) and not _is_failure(outcome, unattended)
        groups["skipped" if skipped else outcome.status].append(outcome)
    return groups


def status_counts(outcomes: list[Outcome], unattended: bool) -> str:
    """Return how many outcomes have each status, as in `1 failed, 3 ok`."""
    by_status = _by_status(outcomes, unattended)
    return ", ".join(f"{len(group)} {status}" for status, group in by_status.items() if group)


def _publish_summary(job: str, outcomes: list[Outcome], unattended: bool) -> None:
    """Make a job's artifact, which is a table of its inputs with the failures first."""
    title = status_counts(outcomes, unattended)
    by_status = _by_status(outcomes, unattended)
    rows = [(status, outcome) for status, group in by_status.items() for outcome in group]
    lines = [f"**{_escape_markdown(job)}**: {title}", ""]
    lines += ["| input | status | result |", "|---|---|---|"]
    for status, outcome in rows[:_MOST_ROWS]:
        result = _escape_markdown(_figures_or_error(outcome))
        lines.append(f"| {_escape_markdown(outcome.input)} | {status} | {result} |")
    if len(rows) > _MOST_ROWS:
        lines += ["", f"And {len(rows) - _MOST_ROWS} more."]
    create_markdown_artifact("\n".join(lines), key=f"summary-{digest(job)}", description=title)
