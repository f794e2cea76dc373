"""Telling people, or programs, how each input went."""

import os
import shlex
import sys
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TextIO

from gridlake.base.errors import AuditError
from gridlake.base.progress import new_bar
from gridlake.base.streams import printing_to_stderr
from gridlake.base.text import printable, show_table, tell
from gridlake.engine.job import Job, Level, Observer
from gridlake.engine.results import Failure, Outcome, Result
from gridlake.flows.launch import launch
from gridlake.lake import json_values
from gridlake.lake.store import locate
from gridlake.project.definition import Project

if TYPE_CHECKING:
    from rich.progress import Progress

_MOST_UNCHANGED = 20  # inputs; more than that are only counted
_SECONDS_BEFORE_BAR = 1.0
_SECONDS_BETWEEN_LINES = 10.0  # of progress, where there is no terminal for a bar


def as_record(outcome: Outcome) -> dict[str, Any]:
    """An input's outcome as `--json` prints it."""
    record = {
        key: getattr(outcome, key) for key in ("input", "pipeline", "job", "run_id", "status")
    }
    record["path"] = outcome.path and str(outcome.path)
    if isinstance(outcome, Failure):
        return {**record, "error": str(outcome.error), "notes": []}
    return {**record, **outcome.summary, "notes": outcome.notes}


def _show(job: Job, results: list[Result[Any]]) -> None:
    first = results[0]
    parts = dict(zip(job.loader.answers, ("part 1", "part 2"), strict=False))
    are_several = len(results) > 1
    if not are_several:
        print(printable(f"{first.job}: {first.input} ({first.status}, run {first.run_id})"))
        rows = [(name, value, parts.get(name, "")) for name, value in first.summary.items()]
        show_table(["figure", "value", ""], rows)
    else:
        print(printable(f"{first.job}: {len(results):,} inputs"))
        if (unchanged := sum(result.status == "unchanged" for result in results)) > _MOST_UNCHANGED:
            print(f"{unchanged:,} are unchanged; {first.pipeline}.summary has their figures")
            results = [result for result in results if result.status != "unchanged"]
        names = [f"{name} ({parts[name]})" if name in parts else name for name in first.summary]
        figures = [(result.input, result.status, *result.summary.values()) for result in results]
        if figures:
            show_table(["input", "status", *names], figures)
    for result in results:
        for line in job.loader.remarks(result):
            print(printable(f"{result.input}: {line}" if are_several else line))
    print()


def _point_to_tables(job: Job, outcomes: list[Outcome], is_lake_kept: bool) -> None:
    """Say how to look at the tables of a run that has failed, or at a loop's working tables."""
    errors = [outcome.error for outcome in outcomes if isinstance(outcome, Failure)]
    if not job.debug:
        if any(isinstance(error, AuditError) for error in errors):
            tell("note", "to look at the tables of a run that fails, give --debug")
        return
    for outcome in outcomes:
        has_failed = isinstance(outcome, Failure)
        if not (outcome.path and any(outcome.path.glob("*/" if has_failed else "*.*/"))):
            continue
        tables = "its tables" if has_failed else "its working tables"
        if not is_lake_kept:
            tell("note", f"{outcome.input}: to keep {tables}, give the trial a --lake")
            continue
        command, lake = ["gridlake", "sql", "--run", str(outcome.run_id)], outcome.path.parents[1]
        if lake != locate(None):
            command += ["--lake", os.path.relpath(lake)]
        tell("note", f"{outcome.input}: `{shlex.join(command)}` shows {tables}")


class Report(Observer):
    """Prints a run's progress and outcomes.

    Errors, notes and JSON go out as they come, and the tables for people after each job.
    """

    def __init__(
        self, as_json: bool, output: TextIO | None = None, is_lake_kept: bool = True
    ) -> None:
        self.is_lake_kept = is_lake_kept
        self.as_json = as_json
        self.output = output  # for the JSON, if that does not go to sys.stdout
        self.inputs = self.done = 0
        self.repeated = 0  # the job's inputs whose notes were shown at an earlier run or input
        self.last_notes: tuple[str, ...] = ()
        self.due = time.monotonic() + (
            _SECONDS_BEFORE_BAR if sys.stderr.isatty() else _SECONDS_BETWEEN_LINES
        )
        self.bar: Progress | None = None
        self.lock = threading.Lock()

    def close_bar(self) -> None:
        with self.lock:
            if self.bar:
                self.bar.stop()
            self.bar = None

    def found(self, inputs: int) -> None:
        self.inputs += inputs

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        with self.lock:
            if time.monotonic() < self.due:
                return
            text = printable(
                f"{input}: {step}" + (f", band {done} of {total}" if total > 1 else "")
            )
            if self.inputs > 1:
                text = f"[{self.done + 1}/{self.inputs}] {text}"
                done, total = self.done, self.inputs
            if sys.stderr.isatty():
                self.bar = self.bar or new_bar(prints_above=sys.stdout.isatty())
                # A bar that reaches its total would stop its clock.
                self.bar.update(
                    self.bar.task_ids[0], description=text, completed=done, total=total + 0.01
                )
            else:
                print(text, file=sys.stderr)
                self.due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def tell(self, level: Level, text: str) -> None:
        if level == "debug":
            print(printable(text), file=sys.stderr)
        elif level != "info":
            tell(level, text)
        elif not self.as_json:
            print(printable(text))

    def finished(self, outcome: Outcome) -> None:
        self.done += 1
        if isinstance(outcome, Failure):
            print(printable(f"error: {outcome.error}"), file=sys.stderr)
        else:
            is_repeated = outcome.status == "unchanged" or outcome.notes == self.last_notes
            if is_repeated and outcome.notes:
                self.repeated += 1
            self.last_notes = outcome.notes
            if not is_repeated or self.repeated <= _MOST_UNCHANGED:
                for note in outcome.notes:
                    tell("note", f"{outcome.input}: {note}")
        if self.as_json:
            print(json_values.dumps(as_record(outcome)), file=self.output, flush=True)

    def job_finished(self, job: Job, outcomes: list[Outcome]) -> None:
        self.close_bar()
        if (more := self.repeated - _MOST_UNCHANGED) > 0:
            self.tell(
                "note", f"{job.name}: {more:,} more of its inputs have notes, which --json shows"
            )
        self.repeated = 0
        _point_to_tables(job, outcomes, self.is_lake_kept)
        results = [outcome for outcome in outcomes if isinstance(outcome, Result)]
        if not results or self.as_json:
            return
        if not (job.loader.report and job.loader.report(job, results)):
            _show(job, results)


def run_and_report(project: Project, as_json: bool, is_lake_kept: bool = True) -> int:
    """Run a project, print how it went, and return the exit code."""
    with ExitStack() as stack:
        is_for_a_program = as_json and not sys.stdout.isatty()  # and a table's Python may print
        output = stack.enter_context(printing_to_stderr()) if is_for_a_program else None
        report = Report(as_json, output, is_lake_kept)
        stack.callback(report.close_bar)
        result = launch(project, report)
    if result.obstacle:
        tell("error", result.obstacle)
    has_failed = any(outcome.status == "failed" for outcome in result.outcomes)
    return 1 if has_failed or result.errors or result.obstacle else 0
