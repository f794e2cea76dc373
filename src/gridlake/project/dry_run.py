"""Saying what a job would do, and why, without writing anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gridlake.errors import CheckError, InputError
from gridlake.lake.history import History, InputHistory
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.runner import checking, inputs, missing, reasons
from gridlake.runner.inputs import Input
from gridlake.runner.job import Job
from gridlake.runner.source import Source

Action = Literal["run", "check", "skip", "fail", "keep", "retire"]


@dataclass(frozen=True)
class Intention:
    input: str
    pipeline: str
    job: str
    action: Action
    reason: str


def _for_unchanged(job: Job, lake: Lake, current: Manifest) -> tuple[Action, str]:
    found = checking.kept_results(lake, current)
    if new_checks := checking.without_results(job.checks, found):
        return "check", f"{', '.join(check.name for check in new_checks)} must check its run"
    try:
        checking.enforce(job.checks, found)
    except CheckError as error:
        return "fail", str(error)
    return "skip", "it is unchanged"


def _action(job: Job, history: InputHistory, item: Input) -> tuple[Action, str]:
    if item.problem:
        return "fail", item.problem
    try:
        source = Source.inspect(item.path, job, settle=0)
    except InputError as error:
        return "fail", error.cause
    attempt = reasons.with_content(reasons.new_attempt(job, item.name, ""), source)
    state = history.state()
    current = state.current if state else None
    reason = reasons.reason_to_run(job, source, attempt, current)
    if current and reason is None:
        return _for_unchanged(job, history.lake, current)
    if last := reasons.repeated_failure(job, attempt, state):
        return "run", f"it failed last time: {last.error}"
    if state and state.damaged:
        return "run", f"its run is damaged: {state.damaged.damage}"
    return "run", reason or ""


def intentions(job: Job, lake: Lake) -> Iterator[Intention]:
    pipeline, history = job.pipeline.name, History(lake)
    items = missing.without_the_gone(history, job, inputs.expand(job.paths, lake, workspace=None))
    gone = missing.find(history, job, items)
    for each in gone.retired:
        yield Intention(each.input, pipeline, job.name, "retire", "the job no longer finds it")
    for each in (*gone.kept, *gone.out_of_reach):
        yield Intention(each.input, pipeline, job.name, "keep", "the job no longer finds it")
    for item in items:
        action, reason = _action(job, history.of(pipeline, job.name, item.name), item)
        yield Intention(item.name, pipeline, job.name, action, reason)
