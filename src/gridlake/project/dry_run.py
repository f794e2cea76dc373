"""Saying what a job would do, and why, without writing anything."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gridlake.errors import CheckError, InputError
from gridlake.lake.history import History, InputHistory
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.project import finding
from gridlake.project.definition import Project
from gridlake.runner import checking, reasons
from gridlake.runner.inputs import Input
from gridlake.runner.job import Job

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
    if item.problem or item.error:
        return "fail", item.problem or str(item.error)
    try:
        source = item.source(job, settle=0)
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


def intentions(
    project: Project, job: Job, lake: Lake, changing: Collection[str]
) -> list[Intention]:
    """`changing` are the jobs before this one that would give other results."""
    if job.model and (upstream := [name for name in job.after if name in changing]):
        reason = f"it follows {', '.join(upstream)}, whose results would change"
        return [Intention(job.model, job.pipeline.name, job.name, "run", reason)]
    with tempfile.TemporaryDirectory() as workspace:
        return list(_intentions(project, job, History(lake), Path(workspace)))


def _intentions(
    project: Project, job: Job, history: History, workspace: Path
) -> Iterator[Intention]:
    pipeline = job.pipeline.name
    items, gone = finding.find(project, job, history, workspace)
    for each in gone.retired:
        yield Intention(each.input, pipeline, job.name, "retire", "the job no longer finds it")
    for each in (*gone.kept, *gone.out_of_reach):
        yield Intention(each.input, pipeline, job.name, "keep", "the job no longer finds it")
    for item in items:
        action, reason = _action(job, history.of(pipeline, job.name, item.name), item)
        yield Intention(item.name, pipeline, job.name, action, reason)
