"""A project's run, and within it each job's. Every command, call, flow and tick comes here.

The file reads from the whole to its parts:

run_project      every job, and then the models, the checks, the export and the alerts
run_job          one job: find its inputs, run them, prune its old runs and record how it went
_attempt_group   some inputs: skip the unchanged ones, and hand the others to batch.py

An outcome is what became of one input. The `Recorder` notes how each job and stage went, for the
view `health` and for the alerts. A tick is one scheduled start of a job under `gridlake serve`.
"""

import time
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

from gridlake.base import machine
from gridlake.base.connection import close_spares, queries_limited_to
from gridlake.base.errors import GridlakeError, LakeError
from gridlake.base.text import counted
from gridlake.base.threads import in_threads, interruptible
from gridlake.engine import missing_inputs
from gridlake.engine.attempts import CORRECTED, Attempt, Attempts
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
from gridlake.engine.results import Outcome
from gridlake.flows.batch import prepare, publish
from gridlake.flows.executor import Executor
from gridlake.lake import catalog
from gridlake.lake.history import History
from gridlake.lake.records import digest
from gridlake.lake.store import Lake
from gridlake.lake.upkeep import prune
from gridlake.project import exports, job_inputs, models
from gridlake.project.definition import Project
from gridlake.project.project_checks import run_checks
from gridlake.project.recording import Recorder

_SMALL_FILE = 1 << 20
_REFRESH_SECONDS = 10


@dataclass
class ProjectResult:
    """How a project's run went."""

    outcomes: list[Outcome]
    errors: list[GridlakeError] = field(default_factory=list)  # all but those of single inputs
    obstacle: str | None = None  # why the export waits, as for a job that has not run


def run_project(project: Project, executor: Executor) -> ProjectResult:
    """Run each job, upstream first, and then the models, the checks, the export and the alerts."""
    recorder = Recorder(project)
    observer = executor.observer
    for note in project.notes:
        observer.tell("note", note)
    try:
        lake = Lake.create(project.lake)
        if not project.config:
            for job in project.jobs:
                job_inputs.admit_one_off(job, lake)
        with lake.workspace() as sign_of_life, queries_limited_to(project.timeout):
            recorder.declare(sign_of_life)
            _report_broken_jobs(project, executor, recorder)
            outcomes = _run_jobs(project, lake, executor, recorder)
            _publish_models(project, lake, executor, recorder)
            obstacle = _check_and_export(project, lake, executor, recorder)
    except Exception as error:
        recorder.stopped([job.name for job in project.jobs], error)
        raise
    finally:
        warnings = recorder.finish()  # sends the alerts
        for warning in warnings:
            observer.tell("warning", warning)
    return ProjectResult(outcomes, recorder.errors, obstacle)


def _report_broken_jobs(project: Project, executor: Executor, recorder: Recorder) -> None:
    """Show and record the error of each job of the config that cannot run."""
    for broken in project.broken:
        assert broken.error
        executor.observer.tell("error", str(broken.error))
        recorder.errors.append(broken.error)
        recorder.stopped([broken.name], broken.error)


def _run_jobs(
    project: Project, lake: Lake, executor: Executor, recorder: Recorder
) -> list[Outcome]:
    """Run the jobs in order. The catalog is refreshed now and then, and after the last."""
    outcomes: list[Outcome] = []
    refresh = partial(catalog.refresh, lake, machine.memory_for_data(project.memory))
    refresh_at = time.monotonic() + _REFRESH_SECONDS
    for job in project.jobs:
        outcomes += executor.job(job, lake, partial(run_job, project, job, lake, recorder))
        if job is project.jobs[-1] or time.monotonic() > refresh_at:
            has_new_runs = any(outcome.status == "ok" for outcome in outcomes)
            interruptible(partial(refresh, has_new_runs))
            refresh_at = time.monotonic() + _REFRESH_SECONDS
    return outcomes


def _publish_models(project: Project, lake: Lake, executor: Executor, recorder: Recorder) -> None:
    """Publish the project's models, or else rebuild those of the lake that are now outdated."""
    folders = project.folders_in(lake)
    if not folders:
        models.rebuild_outdated(lake, project.memory)
        return
    folder = folders.models or folders.project
    work = partial(models.publish, lake, folders, project.memory)
    built = executor.stage("models", f"{folder.name}/", work)
    recorder.models(built.errors)
    if built.obstacle and not project.export:
        executor.observer.tell("note", f"the models are out of date, because {built.obstacle}")


def _check_and_export(
    project: Project, lake: Lake, executor: Executor, recorder: Recorder
) -> str | None:
    """Run the project's checks, and update its export if they pass.

    Returns why the export waits, if something that it reads is out of date.
    """
    checked = None
    if project.checks:
        checked = executor.stage("checks", "project", partial(run_checks, project, lake))
        recorder.checks(checked)

    if not project.export:
        return None
    if checked and checked.errors:
        executor.observer.tell("note", "the export is held back until the project's checks pass")
        recorder.export_skipped()
        return None
    work = partial(exports.keep_current, lake, project, checked.results if checked else None)
    exported = executor.stage("export", f"{Path(project.export.to).name}/", work)
    if exported.obstacle:
        recorder.export_skipped(exported.obstacle)
        return f"the export waits, because {exported.obstacle}"
    if exported.is_overtaken:
        recorder.export_skipped()
    else:
        recorder.export(exported)
    return None


def run_job(
    project: Project, job: Job, lake: Lake, recorder: Recorder, executor: Executor
) -> list[Outcome]:
    """Run a job's inputs, prune its old runs, and record how it went."""
    observer = executor.observer
    # Two ticks may lead to one job that a model feeds. The later must not be undone by the earlier.
    lock = lake.lock(f"feed-{digest(job.pipeline.name, job.name)}") if job.model else nullcontext()
    with lake.workspace() as workspace, lock:
        parents = recorder.digest_of_parent_runs(job)
        work = partial(_run_inputs, project, job, lake, executor, workspace)
        outcomes, why_stale = interruptible(work)
        if job.settings.retain is not None:
            only = (job.pipeline.name, job.name)
            pruned = interruptible(partial(prune, lake, older_than=job.settings.retain, only=only))
            for cause in pruned.errors:
                observer.tell("note", f"{job.name}: older runs were kept, because {cause}")
        close_spares()
        recorder.job(job, outcomes, parents, why_stale)
    observer.job_finished(job, outcomes)
    for reason in why_stale:
        error = GridlakeError(f"the job {job.name} is stale: {reason}")
        recorder.errors.append(error)
        observer.tell("error", str(error))
    return outcomes


def _run_inputs(
    project: Project, job: Job, lake: Lake, executor: Executor, workspace: Path
) -> tuple[list[Outcome], list[str]]:
    """Find a job's inputs, and run each whatever becomes of the others.

    Returns their outcomes, and any reasons why the job is left stale.
    """
    history = History(lake)
    observer = executor.observer
    inputs, gone = job_inputs.find(project, job, history, workspace)
    missing_inputs.record_retired(history, gone)  # first, so that a moved input never counts twice
    for note in missing_inputs.notes_on(gone):
        observer.tell("note", f"{job.name}: {note}")
    observer.found(len(inputs))

    attempts = Attempts(job, history, workspace)
    outcomes = _attempt_all([*inputs, *gone.kept_inputs], attempts, executor)
    attempts.record_changes()

    if gone.missing:
        failed = {
            outcome.input for outcome in outcomes if outcome.run_id and outcome.status == "failed"
        }
        not_failed = [state for state in gone.missing if state.input not in failed]
        missing_inputs.record_missing(History(lake), not_failed)
    if attempts.corrected:
        again = counted(attempts.corrected, "input")
        observer.tell("note", f"{job.name}: {again} ran again, because {CORRECTED}")
    behind = [f"{name} has yet to follow a change of the job" for name in attempts.behind]
    return outcomes, [*missing_inputs.why_stale(gone), *behind]


def _attempt_all(inputs: list[Input], attempts: Attempts, executor: Executor) -> list[Outcome]:
    """Attempt a job's inputs group by group, and report each outcome as it comes."""
    outcomes = []
    refresh_at = time.monotonic() + _REFRESH_SECONDS
    for group in _in_groups(inputs):
        for outcome in _attempt_group(group, attempts, executor):
            outcomes.append(outcome)
            executor.observer.finished(outcome)
            # A long job shows its results on the way, but spends at most a fiftieth on that.
            started = time.monotonic()
            if started > refresh_at and len(outcomes) < len(inputs):
                with suppress(LakeError):  # the last refresh reports it
                    catalog.refresh(attempts.lake, attempts.memory)
                seconds = time.monotonic() - started
                refresh_at = time.monotonic() + max(_REFRESH_SECONDS, 50 * seconds)
    return outcomes


def _in_groups(inputs: list[Input]) -> Iterator[list[Input]]:
    """Group the small inputs that come in a row. A large one has the machine to itself."""
    for are_small, neighbours in groupby(inputs, lambda item: item.size() < _SMALL_FILE):
        if are_small:
            yield list(neighbours)
        else:
            for item in neighbours:
                yield [item]


def _attempt_group(group: list[Input], attempts: Attempts, executor: Executor) -> Iterator[Outcome]:
    """Fingerprint some inputs, and prepare and publish those that have changed."""
    # In one thread, since most inputs are unchanged, and threads would fight over the GIL.
    begun = [attempts.begin(item) for item in group]  # an attempt, or an outcome if it needs no run
    changed = [start for start in begun if isinstance(start, Attempt)]
    with closing(executor.in_batches(prepare, changed)) as prepared:
        publish_run = partial(publish, lake=attempts.lake, executor=executor)
        published = in_threads(publish_run, prepared, machine.cores())
        for item, start in zip(group, begun, strict=True):
            if isinstance(start, Attempt):
                attempt = next(published)
                for line in attempt.debug_lines:
                    executor.observer.tell("debug", line)
                yield attempts.end(attempt)
            elif not (item.kept and start.status == "unchanged"):  # a note has named those
                yield start
