"""Running all of a job's inputs, several at a time where they are small."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from gridlake.errors import LakeError
from gridlake.lake import catalog
from gridlake.lake.history import History
from gridlake.lake.prune import prune
from gridlake.lake.store import Lake
from gridlake.results import Outcome
from gridlake.runner import inputs, missing, queries
from gridlake.runner.attempts import Attempts
from gridlake.runner.executor import Executor
from gridlake.runner.groups import ProcessGroup
from gridlake.runner.inputs import Input
from gridlake.runner.observer import Observer
from gridlake.runner.request import JobInputs
from gridlake.threads import interruptible

_SMALL_FILE = 1 << 20
_GROUP = 256  # small inputs for each that can be worked on at once
_REFRESH_SECONDS = 10


def _size(item: Input) -> int:
    try:
        return item.path.stat().st_size
    except OSError:
        return 0


def _groups(items: list[Input], concurrency: int) -> Iterator[list[Input]]:
    """Small inputs go in groups; a large one has the machine to itself."""
    for is_small, alike in groupby(items, lambda item: _size(item) < _SMALL_FILE):
        some, count = list(alike), _GROUP * concurrency if is_small else 1
        yield from (some[start : start + count] for start in range(0, len(some), count))


def _inputs(job: JobInputs, history: History, workspace: Path, observer: Observer) -> list[Input]:
    """The inputs to attempt. Those that have gone are dealt with first, so none counts twice."""
    items = inputs.expand(job.paths, history.lake, workspace)
    if job.request.settings.on_missing:
        items = missing.without_the_gone(history, job, items)
        gone = missing.find(history, job, items)
        missing.record(history, gone)
        for note in missing.notes(job.request.job, gone):
            observer.note(note)
    observer.found(len(items))
    return items


def _attempt_all(attempts: Attempts, items: list[Input]) -> list[Outcome]:
    outcomes = []
    due = time.monotonic() + _REFRESH_SECONDS
    groups = _groups(items, attempts.executor.concurrency())
    for outcome in chain.from_iterable(map(attempts.outcomes, groups)):
        outcomes.append(outcome)
        attempts.executor.observer.finished(outcome)
        # A long batch shows its results on the way, but spends at most a fiftieth on that.
        if (started := time.monotonic()) > due and len(outcomes) < len(items):
            with suppress(LakeError):  # the last refresh reports it
                catalog.refresh(attempts.lake)
            due = time.monotonic() + max(_REFRESH_SECONDS, 50 * (time.monotonic() - started))
    return outcomes


def run_batch(
    job: JobInputs, lake: Lake, executor: Executor, process: ProcessGroup
) -> list[Outcome]:
    """Run every input, whatever becomes of the others, and bring the lake up to date."""
    request = job.request
    queries.start_early(request.pipeline.name)

    def work(workspace: Path) -> list[Outcome]:
        history = History(lake)
        items = _inputs(job, history, workspace, executor.observer)
        attempts = Attempts(request, history, workspace, executor, process)
        outcomes = _attempt_all(attempts, items)
        attempts.record_news()
        if request.settings.retain is not None:
            only = request.pipeline.name, request.job
            for error in prune(lake, older_than=request.settings.retain, only=only).errors:
                executor.observer.note(f"{request.job}: older runs were kept, because {error}")
        with attempts.connection() as connection:
            catalog.refresh(lake, connection)
        return outcomes

    with lake.workspace() as workspace:
        return interruptible(partial(work, workspace))
