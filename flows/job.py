"""A job's run: find its inputs, take those that have changed to the lake, and tidy up."""

import time
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from gridlake.base import machine, pool
from gridlake.base.errors import LakeError
from gridlake.base.terminal import counted
from gridlake.base.threads import in_threads, interruptible
from gridlake.engine import missing, reasons
from gridlake.engine.attempts import Attempt, Attempts
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
from gridlake.engine.results import Outcome
from gridlake.flows.batch import prepare, publish
from gridlake.flows.executor import Executor
from gridlake.lake import catalog
from gridlake.lake.history import History
from gridlake.lake.manifest import digest
from gridlake.lake.prune import prune
from gridlake.lake.store import Lake
from gridlake.project import finding
from gridlake.project.definition import Project

_SMALL_FILE = 1 << 20
_REFRESH_SECONDS = 10


def run_job(project: Project, job: Job, lake: Lake, executor: Executor) -> list[Outcome]:
    """Run every input, whatever becomes of the others, and bring the lake up to date."""

    def work(workspace: Path) -> list[Outcome]:
        history, observer = History(lake), executor.observer
        found, gone = finding.find(project, job, history, workspace)
        missing.record(history, gone)  # first, so that a renamed input never counts twice
        for note in missing.notes(job.name, gone):
            observer.tell("note", note)
        observer.found(len(found))
        attempts = Attempts(job, history, workspace)
        outcomes = _attempt_all(found, attempts, executor)
        attempts.record_changes()
        if attempts.corrected:
            again = counted(attempts.corrected, "input")
            observer.tell("note", f"{job.name}: {again} ran again, because {reasons.CORRECTED}")
        if job.settings.retain is not None:
            only = job.pipeline.name, job.name
            for error in prune(lake, older_than=job.settings.retain, only=only).errors:
                observer.tell("note", f"{job.name}: older runs were kept, because {error}")
        catalog.refresh(lake)
        pool.close_spares()
        return outcomes

    # Two ticks may lead to one follower. The later must not be undone by the earlier.
    turn = lake.lock(f"feed-{digest(job.pipeline.name, job.name)}") if job.model else nullcontext()
    with lake.workspace() as workspace, turn:
        outcomes = interruptible(partial(work, workspace))
    executor.observer.job_finished(job, outcomes)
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
                    catalog.refresh(attempts.lake)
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
        for each in begun:
            yield attempts.end(next(published)) if isinstance(each, Attempt) else each


def _sharing_the_machine(found: list[Input]) -> Iterator[list[Input]]:
    """Small inputs in a row are worked on together. A large one has the machine to itself."""
    for are_small, alike in groupby(found, lambda item: item.size() < _SMALL_FILE):
        if are_small:
            yield list(alike)
        else:
            yield from ([each] for each in alike)
