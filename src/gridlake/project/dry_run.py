"""Saying what a project's run would do, and why, without writing anything."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from gridlake.base.errors import CheckError, GridlakeError, InputError
from gridlake.engine import attempts, checking
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
from gridlake.lake.history import History, InputHistory
from gridlake.lake.records import Manifest
from gridlake.lake.snapshot import Snapshot
from gridlake.lake.store import Lake
from gridlake.project import exports, job_inputs, models
from gridlake.project.definition import Project

Action = Literal["run", "check", "skip", "fail", "keep", "retire", "build", "write", "delete"]
_MODEL_REASONS = {
    "published": "it is new, or its SQL has changed",
    "rebuilt": "what it reads has changed, or would",
    "removed": "its file has gone",
}


@dataclass(frozen=True)
class PlannedAction:
    input: str | None  # these three are for an input
    pipeline: str | None
    job: str | None
    action: Action
    reason: str
    kind: Literal["input", "model", "export"] = "input"
    name: str | None = None  # of a model, or of an exported table or file

    @property
    def is_idle(self) -> bool:
        return self.action in ("skip", "keep")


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
    """Return what a run would do with an input, and why."""
    fingerprint = partial(Input.source, job=job, lake=history.lake, settle=0)
    decision = attempts.decide(job, history, item, fingerprint)
    if isinstance(decision, attempts.Refused):
        if item.error:
            return "fail", str(item.error)
        if isinstance(decision.error, InputError):
            return "fail", decision.error.cause
        raise decision.error
    if isinstance(decision, attempts.Unchanged):
        return _for_unchanged(job, history.lake, decision.current)
    state = decision.state
    if failure := attempts.repeated_failure(job, decision.manifest, state):
        return "run", f"it failed last time: {failure.error}"
    if state and state.damaged:
        return "run", f"its run is damaged: {state.damaged.damage}"
    return "run", decision.reason


def _of_job(
    project: Project, job: Job, lake: Lake, changing: Collection[str]
) -> list[PlannedAction]:
    """`changing` are the jobs before this one that would give other results."""
    if job.model and (upstream := [name for name in job.after if name in changing]):
        reason = f"it follows {', '.join(upstream)}, whose results would change"
        return [PlannedAction(job.model, job.pipeline.name, job.name, "run", reason)]
    with tempfile.TemporaryDirectory() as workspace:
        return list(_intentions(project, job, History(lake), Path(workspace)))


def _intentions(
    project: Project, job: Job, history: History, workspace: Path
) -> Iterator[PlannedAction]:
    pipeline = job.pipeline.name
    items, gone = job_inputs.find(project, job, history, workspace)
    for each in gone.retired:
        yield PlannedAction(each.input, pipeline, job.name, "retire", "the job no longer finds it")
    for why, states in gone.stale.items():
        for state in states:
            reason = f"the job no longer finds it, {why}"
            yield PlannedAction(state.input, pipeline, job.name, "fail", reason)
    for state in gone.kept:
        if state.current is None:
            yield PlannedAction(
                state.input, pipeline, job.name, "keep", "the job no longer finds it"
            )
    for item in (*gone.kept_inputs, *items):
        action, reason = _action(job, history.of(pipeline, job.name, item.name), item)
        if item.kept and action == "skip":
            action, reason = "keep", "the job no longer finds it"
        yield PlannedAction(item.name, pipeline, job.name, action, reason)


def _of_the_export(
    project: Project, snapshot: Snapshot, touched: Collection[str]
) -> Iterator[PlannedAction]:
    """`touched` are the tables whose rows the run may change."""
    assert project.export

    def intention(action: Action, name: str, reason: str) -> PlannedAction:
        return PlannedAction(None, None, None, action, reason, "export", name)

    try:
        todo = exports.plan(snapshot, project)
    except (GridlakeError, OSError) as error:
        yield intention("fail", project.export.to, str(error))
        return
    todo.exporting.refuse_strangers(todo.tables)
    errors = todo.exporting.done.errors
    yield from (intention("fail", name, str(error)) for name, error in errors.items())
    for table in (each for each in todo.tables if each.full_name not in errors):
        if table.full_name in touched:
            yield intention("write", table.full_name, "its rows may change")
        elif table in todo.behind:
            yield intention("write", table.full_name, "its files are missing, changed or behind")
    for file in sorted(todo.dropped & todo.exporting.holdings.own):
        yield intention("delete", file, "its table is no longer exported")


def planned_actions(project: Project) -> Iterator[PlannedAction]:
    """One for each input, and one for each model and exported table that would change."""
    lake = Lake(project.lake, dry_run=True)
    for broken in project.broken:
        yield PlannedAction(None, broken.pipeline_name, broken.name, "fail", str(broken.error))
    changing: dict[str, str] = {}  # each job's pipeline
    for job in project.jobs:
        for each in _of_job(project, job, lake, changing):
            if each.action in ("run", "retire"):
                changing[job.name] = job.pipeline.name
            yield each

    snapshot = Snapshot.of(lake)
    snapshot = replace(snapshot, declared=project.declaring(snapshot.declared))
    snapshot = snapshot.seen_by(project.owner)
    snapshot = snapshot.with_pipelines(job.pipeline for job in project.all_jobs)
    changes, index, touched = models.preview(snapshot, project.folders_in(lake), changing.values())
    for name, what in changes.done.items():
        action: Action = "delete" if what == "removed" else "build"
        yield PlannedAction(None, None, None, action, _MODEL_REASONS[what], "model", name)
    for name, error in changes.errors.items():
        yield PlannedAction(None, None, None, "fail", str(error), "model", name)
    if project.export:
        yield from _of_the_export(project, replace(snapshot, models=index), touched)
