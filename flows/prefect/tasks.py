"""What a run shows in Prefect: a task for each step, its log lines and its summary artifact."""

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
    """A task that calls its parameter `work`: a function, whose contents Prefect does not walk."""
    return _call.with_options(name=name, task_run_name=lambda: f"{name}: {about}")


class TaskExecutor(Executor):
    """A task for each step. Bands and rounds stay inside it, so a long run floods nothing."""

    def step(
        self, name: str, input: str, work: Callable[[], Value], after: Sequence[object]
    ) -> Value:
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
    """A flow run's name in the UI, in place of a random one."""
    return f"{what} {datetime.now():%Y-%m-%d %H:%M:%S}"


def _is_failure(outcome: Outcome, unattended: bool) -> bool:
    """On a schedule, an empty inbox or a file that is still arriving is nothing wrong."""
    return isinstance(outcome, Failure) and not (
        unattended and isinstance(outcome.error, NoInputError | InputBusyError)
    )


def first_error(outcomes: list[Outcome], unattended: bool) -> GridlakeError | None:
    for outcome in outcomes:
        if isinstance(outcome, Failure) and _is_failure(outcome, unattended):
            return outcome.error
    return None


def _figures(outcome: Outcome) -> str:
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
    due: float = 0

    def log(self, level: Level, text: str) -> None:
        self.logger.log(_LEVELS[level], "%s", printable(without_credentials(text)))
        if self.unattended:
            say(text)

    def found(self, inputs: int) -> None:
        self.caller.found(inputs)
        self.due = time.monotonic() + _PROGRESS_SECONDS

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        self.caller.progress(input, step, done, total)
        if total and time.monotonic() > self.due:
            self.due = time.monotonic() + _PROGRESS_SECONDS
            self.log("info", f"{input}: {step}, band {done} of {total}")

    def finished(self, outcome: Outcome) -> None:
        self.caller.finished(outcome)
        if _is_failure(outcome, self.unattended):
            self.log("error", f"{outcome.job}: error: {_figures(outcome)}")
        elif isinstance(outcome, Failure):
            self.log("info", f"{outcome.job}: {outcome.error}")
        elif outcome.status == "ok":
            line = f"{outcome.job}: {outcome.input}: {_figures(outcome)}"
            self.log("info", "; ".join([line, *outcome.notes]))

    def job_finished(self, job: Job, outcomes: list[Outcome]) -> None:
        self.caller.job_finished(job, outcomes)
        _publish_summary(job.name, outcomes, self.unattended)
        self.logger.info("%s", counts(outcomes, self.unattended))

    def tell(self, level: Level, text: str) -> None:
        self.caller.tell(level, text)
        self.log(level, f"error: {text}" if level == "error" else text)


def _as_text(text: str) -> str:
    """Markdown shows a character reference as that character, and never as markup or a link."""
    return re.sub(r"[^A-Za-z0-9 ,\x80-\U0010ffff]", lambda c: f"&#{ord(c[0])};", printable(text))


def _by_status(outcomes: list[Outcome], unattended: bool) -> dict[str, list[Outcome]]:
    found: dict[str, list[Outcome]] = {"failed": [], "ok": [], "skipped": [], "unchanged": []}
    for each in outcomes:
        skipped = isinstance(each, Failure) and not _is_failure(each, unattended)
        found["skipped" if skipped else each.status].append(each)
    return found


def counts(outcomes: list[Outcome], unattended: bool) -> str:
    by_status = _by_status(outcomes, unattended)
    return ", ".join(f"{len(some)} {status}" for status, some in by_status.items() if some)


def _publish_summary(job: str, outcomes: list[Outcome], unattended: bool) -> None:
    """Make the artifact, failures first."""
    by_status, title = _by_status(outcomes, unattended), counts(outcomes, unattended)
    listed = [(status, each) for status, some in by_status.items() for each in some]
    rows = [
        f"| {_as_text(each.input)} | {status} | {_as_text(_figures(each))} |"
        for status, each in listed[:_MOST_ROWS]
    ]
    lines = [f"**{_as_text(job)}**: {title}", "", "| input | status | result |", "|---|---|---|"]
    more = ["", f"And {len(listed) - len(rows)} more."] if len(listed) > len(rows) else []
    markdown = "\n".join([*lines, *rows, *more])
    create_markdown_artifact(markdown, key=f"summary-{digest(job)}", description=title)
