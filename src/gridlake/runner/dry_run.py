"""Saying what a job would do, and why, without writing anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gridlake.errors import CheckError, InputError
from gridlake.lake import verdicts
from gridlake.lake.manifest import Manifest, digest
from gridlake.lake.store import Lake
from gridlake.readers.source import Source
from gridlake.runner import changes, inputs, judging
from gridlake.runner.inputs import Input
from gridlake.runner.request import JobInputs, Request

Action = Literal["run", "check", "skip", "fail"]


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


def _action(request: Request, lake: Lake, item: Input, earlier: list[str]) -> tuple[Action, str]:
    if item.problem:
        return "fail", item.problem
    try:
        source = Source.inspect(item.path, settle=0, force=request.settings.force)
    except InputError as error:
        return "fail", error.cause
    attempt = changes.with_content(changes.new_attempt(request, item.name, earlier), source)
    current = lake.latest_good(attempt.pipeline, earlier)
    reason = changes.reason_to_run(request, attempt, current)
    if current and reason is None:
        return _for_unchanged(request, lake, current)
    last = lake.manifest(attempt.pipeline, earlier[0]) if earlier else None
    if last and last.error and not changes.difference(request, attempt, last):
        return "run", f"it failed last time: {last.error}"
    return "run", reason or ""


def intentions(job: JobInputs, lake: Lake) -> Iterator[Intention]:
    request = job.request
    history = lake.history(request.pipeline.name)
    for item in inputs.expand(job.paths, lake, workspace=None):
        earlier = history.get(digest(request.job, item.name), [])
        action, reason = _action(request, lake, item, earlier)
        yield Intention(item.name, request.pipeline.name, request.job, action, reason)
