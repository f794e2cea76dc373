"""Saying what a project's run would do, and why, without writing anything.

This serves `gridlake run --dry-run`, and the list of pending work in `gridlake status`.
"""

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
_NOT_FOUND = "the job no longer finds it"


@dataclass(frozen=True)
class PlannedAction:
    """One thing that a run would do to an input, a model or the export, and why."""

    input: str | None  # this, `pipeline` and `job` are None for a model or the export
    pipeline: str | None
    job: str | None
    action: Action
    reason: str
    kind: Literal["input", "model", "export"] = "input"
    name: str | None = None  # of a model, or of an exported table or file

    @property
    def is_idle(self) -> bool:
        """Whether the run would leave the input as it is."""
        return self.action in ("skip", "keep")


def _for_unchanged(job: Job, lake: Lake, current: Manifest) -> tuple[Action, str]:
    """Return what a run would do with an unchanged input, which depends on the job's checks."""
    results = checking.kept_results(lake, current)
    if new_checks := checking.without_results(job.checks, results):
        return "check", f"{', '.join(check.name for check in new_checks)} must check its run"
    try:
        checking.enforce(job.checks, results)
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


def _job_actions(
    project: Project, job: Job, lake: Lake, changing_jobs: Collection[str]
) -> list[PlannedAction]:
    """Plan a job. `changing_jobs` are the jobs before it that would give other results."""
    changing_parents = [name for name in job.after if name in changing_jobs]
    if job.model and changing_parents:
        reason = f"it follows {', '.join(changing_parents)}, whose results would change"
        return [PlannedAction(job.model, job.pipeline.name, job.name, "run", reason)]
    with tempfile.TemporaryDirectory() as workspace:
        return list(_input_actions(project, job, History(lake), Path(workspace)))


def _input_actions(
    project: Project, job: Job, history: History, workspace: Path
) -> Iterator[PlannedAction]:
    """Plan each input of a job, first those that it no longer finds."""
    pipeline = job.pipeline.name
    items, gone = job_inputs.find(project, job, history, workspace)
    for state in gone.retired:
        yield PlannedAction(state.input, pipeline, job.name, "retire", _NOT_FOUND)
    for why, states in gone.stale.items():
        for state in states:
            yield PlannedAction(state.input, pipeline, job.name, "fail", f"{_NOT_FOUND}, {why}")
    for state in gone.kept:
        if state.current is None:  # the others are among `kept_inputs`
            yield PlannedAction(state.input, pipeline, job.name, "keep", _NOT_FOUND)
    for item in (*gone.kept_inputs, *items):
        action, reason = _action(job, history.of(pipeline, job.name, item.name), item)
        if item.kept and action == "skip":
            action, reason = "keep", _NOT_FOUND
        yield PlannedAction(item.name, pipeline, job.name, action, reason)


def _model_actions(changes: models.ModelChanges) -> Iterator[PlannedAction]:
    for name, change in changes.done.items():
        action: Action = "delete" if change == "removed" else "build"
        yield PlannedAction(None, None, None, action, _MODEL_REASONS[change], "model", name)
    for name, error in changes.errors.items():
        yield PlannedAction(None, None, None, "fail", str(error), "model", name)


def _export_actions(
    project: Project, snapshot: Snapshot, changing_tables: Collection[str]
) -> Iterator[PlannedAction]:
    """Plan the export. `changing_tables` are the tables whose rows the run may change."""
    assert project.export

    def planned(action: Action, name: str, reason: str) -> PlannedAction:
        return PlannedAction(None, None, None, action, reason, "export", name)

    try:
        plan = exports.plan_export(snapshot, project)
    except (GridlakeError, OSError) as error:
        yield planned("fail", project.export.to, str(error))
        return
    plan.exporter.fail_blocked_tables(plan.tables)
    errors = plan.exporter.report.errors
    for name, cause in errors.items():
        yield planned("fail", name, str(cause))
    for table in plan.tables:
        if table.full_name in errors:
            continue
        if table.full_name in changing_tables:
            yield planned("write", table.full_name, "its rows may change")
        elif table in plan.outdated_tables:
            yield planned("write", table.full_name, "its files are missing, changed or behind")
    for file in sorted(plan.dropped_files & plan.exporter.files.owned):
        yield planned("delete", file, "its table is no longer exported")


def _snapshot_for(project: Project, lake: Lake) -> Snapshot:
    """Return the lake as a project would see it, once it had declared its jobs and pipelines."""
    snapshot = Snapshot.of(lake)
    snapshot = replace(snapshot, declared=project.updated_declarations(snapshot.declared))
    snapshot = snapshot.seen_by(project.owner)
    return snapshot.with_pipelines(job.pipeline for job in project.all_jobs)


def planned_actions(project: Project) -> Iterator[PlannedAction]:
    """Yield an action for each input, and for each model and exported table that would change."""
    lake = Lake(project.lake, dry_run=True)
    for broken in project.broken:
        yield PlannedAction(None, broken.pipeline_name, broken.name, "fail", str(broken.error))
    changing_jobs: dict[str, str] = {}  # the name of each one's pipeline, by the job's name
    for job in project.jobs:
        for planned in _job_actions(project, job, lake, changing_jobs):
            if planned.action in ("run", "retire"):
                changing_jobs[job.name] = job.pipeline.name
            yield planned

    snapshot = _snapshot_for(project, lake)
    changes, index, changing_tables = models.preview(
        snapshot, project.folders_in(lake), changing_jobs.values()
    )
    yield from _model_actions(changes)
    if project.export:
        yield from _export_actions(project, replace(snapshot, models=index), changing_tables)
