"""A project's run, and within it each job's. Every command, call, flow and tick comes here."""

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


def _run_inputs(
    project: Project, job: Job, lake: Lake, executor: Executor, workspace: Path
) -> tuple[list[Outcome], list[str]]:
    """Run every input, whatever becomes of the others. Also gives why the job is left stale."""
    history, observer = History(lake), executor.observer
    found, gone = job_inputs.find(project, job, history, workspace)
    missing_inputs.record_retired(history, gone)  # first, so that a moved input never counts twice
    for note in missing_inputs.notes_on(gone):
        observer.tell("note", f"{job.name}: {note}")
    observer.found(len(found))
    attempts = Attempts(job, history, workspace)
    outcomes = _attempt_all([*found, *gone.kept_inputs], attempts, executor)
    attempts.record_changes()
    if gone.missing:
        failed = {
            outcome.input for outcome in outcomes if outcome.run_id and outcome.status == "failed"
        }
        still_there = [state for state in gone.missing if state.input not in failed]
        missing_inputs.record_missing(History(lake), still_there)
    if attempts.corrected:
        again = counted(attempts.corrected, "input")
        observer.tell("note", f"{job.name}: {again} ran again, because {CORRECTED}")
    behind = [f"{name} has yet to follow a change of the job" for name in attempts.behind]
    return outcomes, [*missing_inputs.why_stale(gone), *behind]


def run_job(
    project: Project, job: Job, lake: Lake, recorder: Recorder, executor: Executor
) -> list[Outcome]:
    """Run a job's inputs, prune its old runs, and record how it went."""
    observer = executor.observer
    # Two ticks may lead to one follower. The later must not be undone by the earlier.
    turn = lake.lock(f"feed-{digest(job.pipeline.name, job.name)}") if job.model else nullcontext()
    with lake.workspace() as workspace, turn:
        parents = recorder.parents_of(job)
        work = partial(_run_inputs, project, job, lake, executor, workspace)
        outcomes, stale = interruptible(work)
        if job.settings.retain is not None:
            only = job.pipeline.name, job.name
            pruned = interruptible(partial(prune, lake, older_than=job.settings.retain, only=only))
            for cause in pruned.errors:
                observer.tell("note", f"{job.name}: older runs were kept, because {cause}")
        close_spares()
        recorder.job(job, outcomes, parents, stale)
    observer.job_finished(job, outcomes)
    for why in stale:
        recorder.errors.append(error := GridlakeError(f"the job {job.name} is stale: {why}"))
        observer.tell("error", str(error))
    return outcomes


def _attempt_all(found: list[Input], attempts: Attempts, executor: Executor) -> list[Outcome]:
    outcomes = []
    due = time.monotonic() + _REFRESH_SECONDS
    for sharing in _sharing_the_machine(found):
        for outcome in _attempt(sharing, attempts, executor):
            outcomes.append(outcome)
            executor.observer.finished(outcome)
            # A long job shows its results on the way, but spends at most a fiftieth on that.
            if (started := time.monotonic()) > due and len(outcomes) < len(found):
                with suppress(LakeError):  # the last refresh reports it
                    catalog.refresh(attempts.lake, attempts.memory)
                due = time.monotonic() + max(_REFRESH_SECONDS, 50 * (time.monotonic() - started))
    return outcomes


def _attempt(sharing: list[Input], attempts: Attempts, executor: Executor) -> Iterator[Outcome]:
    """Fingerprint some inputs, and prepare and publish those that have changed."""
    # In one thread, since most inputs are unchanged, and threads would fight over the GIL.
    begun = [attempts.begin(each) for each in sharing]
    changed = [each for each in begun if isinstance(each, Attempt)]
    with closing(executor.in_batches(prepare, changed)) as prepared:
        to_the_lake = partial(publish, lake=attempts.lake, executor=executor)
        published = in_threads(to_the_lake, prepared, machine.cores())
        for item, start in zip(sharing, begun, strict=True):
            if isinstance(start, Attempt):
                attempt = next(published)
                for line in attempt.debug_lines:
                    executor.observer.tell("debug", line)
                yield attempts.end(attempt)
            elif not (item.kept and start.status == "unchanged"):  # a note has named those
                yield start


def _sharing_the_machine(found: list[Input]) -> Iterator[list[Input]]:
    """Small inputs in a row are worked on together. A large one has the machine to itself."""
    for are_small, alike in groupby(found, lambda item: item.size() < _SMALL_FILE):
        if are_small:
            yield list(alike)
        else:
            yield from ([each] for each in alike)


@dataclass
class ProjectResult:
    outcomes: list[Outcome]
    errors: list[GridlakeError] = field(default_factory=list)  # all but those of single inputs
    obstacle: str | None = None  # why the export waits, as for a job that has not run


def _run_jobs(
    project: Project, lake: Lake, executor: Executor, recorder: Recorder
) -> list[Outcome]:
    for broken in project.broken:
        assert broken.error
        executor.observer.tell("error", str(broken.error))
        recorder.errors.append(broken.error)
        recorder.stopped([broken.name], broken.error)
    outcomes: list[Outcome] = []
    refresh = partial(catalog.refresh, lake, machine.memory_for_data(project.memory))
    due = time.monotonic() + _REFRESH_SECONDS
    for job in project.jobs:
        outcomes += executor.job(job, lake, partial(run_job, project, job, lake, recorder))
        if job is project.jobs[-1] or time.monotonic() > due:
            interruptible(refresh)
            due = time.monotonic() + _REFRESH_SECONDS
    return outcomes


def _deliver(project: Project, lake: Lake, executor: Executor, recorder: Recorder) -> str | None:
    """Do the models, the checks and the export. Gives why the export waits, if it does."""
    if folders := project.folders_in(lake):
        publish = partial(models.publish, lake, folders, project.memory)
        built = executor.stage("models", f"{(folders.models or folders.project).name}/", publish)
        recorder.models(built.errors)
        if built.obstacle and not project.export:
            executor.observer.tell("note", f"the models are out of date, because {built.obstacle}")
    else:
        models.follow_runs(lake, project.memory)

    checked = None
    if project.checks:
        checked = executor.stage("checks", "project", partial(run_checks, project, lake))
        recorder.checks(checked)

    if project.export and checked and checked.errors:
        executor.observer.tell("note", "the export is held back until the project's checks pass")
        recorder.export_left_out()
    elif project.export:
        export = partial(exports.keep_current, lake, project, checked.results if checked else None)
        exported = executor.stage("export", f"{Path(project.export.to).name}/", export)
        if exported.obstacle:
            recorder.export_left_out(exported.obstacle)
            return f"the export waits, because {exported.obstacle}"
        if exported.is_overtaken:
            recorder.export_left_out()
        else:
            recorder.export(exported)
    return None


def run_project(project: Project, executor: Executor) -> ProjectResult:
    """Each job, upstream first, and then the models, the checks, the export and the alerts."""
    recorder, observer = Recorder(project), executor.observer
    for note in project.notes:
        observer.tell("note", note)
    try:
        lake = Lake.create(project.lake)
        for job in () if project.config else project.jobs:
            job_inputs.admit_one_off(job, lake)
        with lake.workspace() as sign_of_life, queries_limited_to(project.timeout):
            recorder.declare(sign_of_life)
            outcomes = _run_jobs(project, lake, executor, recorder)
            obstacle = _deliver(project, lake, executor, recorder)
    except Exception as error:
        recorder.stopped([job.name for job in project.jobs], error)
        raise
    finally:
        for warning in recorder.finish():
            observer.tell("warning", warning)
    return ProjectResult(outcomes, recorder.errors, obstacle)
