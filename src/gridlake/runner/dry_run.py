"""Saying what a job would do, and why, without writing anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gridlake.errors import CheckError, InputError
from gridlake.lake import verdicts
from gridlake.lake.history import History, InputHistory
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.runner import changes, inputs, judging, missing
from gridlake.runner.inputs import Input
from gridlake.runner.request import JobInputs, Request
from gridlake.runner.source import Source

Action = Literal["run", "check", "skip", "fail", "keep", "retire"]


@dataclass(frozen=True)
class Intention:
    input: str
    pipeline: str
    job: str
    action: Action
    reason: str


def _for_unchanged(request: Request, lake: Lake, current: Manifest) -> tuple[Action, str]:
    found = verdicts.read(lake, current)
    if new_checks := judging.unjudged(request.checks, found):
        return "check", f"{', '.join(check.name for check in new_checks)} must judge its run"
    try:
        judging.enforce(request.checks, found)
    except CheckError as error:
        return "fail", str(error)
    return "skip", "it is unchanged"


def _action(request: Request, history: InputHistory, item: Input) -> tuple[Action, str]:
    if item.problem:
        return "fail", item.problem
    try:
        source = Source.inspect(item.path, request, settle=0)
    except InputError as error:
        return "fail", error.cause
    attempt = changes.with_content(changes.new_attempt(request, item.name, ""), source)
    state = history.state()
    current = state.current if state else None
    reason = changes.reason_to_run(request, attempt, current)
    if current and reason is None:
        return _for_unchanged(request, history.lake, current)
    if last := changes.repeated_failure(request, attempt, state):
        return "run", f"it failed last time: {last.error}"
    if state and state.damaged:
        return "run", f"its run is damaged: {state.damaged.damage}"
    return "run", reason or ""


def intentions(job: JobInputs, lake: Lake) -> Iterator[Intention]:
    request, history = job.request, History(lake)
    pipeline = request.pipeline.name
    items = missing.without_the_gone(history, job, inputs.expand(job.paths, lake, workspace=None))
    gone = missing.find(history, job, items)
    for each in gone.retired:
        yield Intention(each.input, pipeline, request.job, "retire", "the job no longer finds it")
    for each in (*gone.kept, *gone.out_of_reach):
        yield Intention(each.input, pipeline, request.job, "keep", "the job no longer finds it")
    for item in items:
        action, reason = _action(request, history.of(pipeline, request.job, item.name), item)
        yield Intention(item.name, pipeline, request.job, action, reason)
