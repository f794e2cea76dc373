"""What a flow run tells Prefect: its log lines and its summary artifact."""

import logging
import re
import time
from dataclasses import dataclass
from datetime import datetime

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from gridlake.errors import GridlakeError, InputBusyError, NoInputError
from gridlake.lake.manifest import digest
from gridlake.results import Failure, Outcome
from gridlake.runner.observer import Observer
from gridlake.terminal import printable

_MOST_ROWS = 200
_PROGRESS_SECONDS = 10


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
class Logged(Observer):
    logger: "logging.Logger | logging.LoggerAdapter[logging.Logger]"
    unattended: bool
    due: float = 0

    def say(self, text: str, level: int = logging.INFO) -> None:
        self.logger.log(level, "%s", printable(text))
        if self.unattended:  # on the console of `serve`
            print(f"{datetime.now():%H:%M:%S} {printable(text)}", flush=True)

    def found(self, inputs: int) -> None:
        self.due = time.monotonic() + _PROGRESS_SECONDS

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        if total and time.monotonic() > self.due:
            self.due = time.monotonic() + _PROGRESS_SECONDS
            self.say(f"{input}: {step}, band {done} of {total}")

    def note(self, text: str) -> None:
        self.say(text, logging.WARNING)

    def finished(self, outcome: Outcome) -> None:
        if _is_failure(outcome, self.unattended):
            self.say(f"{outcome.job}: error: {_figures(outcome)}", logging.ERROR)
        elif isinstance(outcome, Failure):
            self.say(f"{outcome.job}: {outcome.error}")
        elif outcome.status == "ok":
            self.say(
                "; ".join([f"{outcome.job}: {outcome.input}: {_figures(outcome)}", *outcome.notes])
            )


def _as_text(text: str) -> str:
    """Markdown shows a character reference as that character, and never as markup or a link."""
    return re.sub(r"[^A-Za-z0-9 ,\x80-\U0010ffff]", lambda c: f"&#{ord(c[0])};", printable(text))


def publish_summary(job: str, outcomes: list[Outcome], unattended: bool) -> str:
    """Make the artifact, failures first. Gives its first line."""
    groups: dict[str, list[Outcome]] = {"failed": [], "ok": [], "skipped": [], "unchanged": []}
    for each in outcomes:
        skipped = isinstance(each, Failure) and not _is_failure(each, unattended)
        groups["skipped" if skipped else each.status].append(each)
    counts = ", ".join(f"{len(group)} {status}" for status, group in groups.items() if group)
    listed = [(status, each) for status, group in groups.items() for each in group]
    rows = [
        f"| {_as_text(each.input)} | {status} | {_as_text(_figures(each))} |"
        for status, each in listed[:_MOST_ROWS]
    ]
    lines = [f"**{_as_text(job)}**: {counts}", "", "| input | status | result |", "|---|---|---|"]
    more = ["", f"And {len(listed) - len(rows)} more."] if len(listed) > len(rows) else []
    markdown = "\n".join([*lines, *rows, *more])
    create_markdown_artifact(markdown, key=f"summary-{digest(job)}", description=counts)
    get_run_logger().info("%s", counts)
    return counts
