"""Running all of a job's inputs, several at a time where they are small."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from gridlake.errors import LakeError
from gridlake.lake import catalog
from gridlake.lake.store import Lake
from gridlake.results import Outcome
from gridlake.runner import inputs
from gridlake.runner.attempts import Attempts
from gridlake.runner.executor import Executor, Process
from gridlake.runner.inputs import Input
from gridlake.runner.request import JobInputs
from gridlake.threads import in_threads, interruptible

_SMALL_FILE = 1 << 20
_REFRESH_SECONDS = 10


def _is_small(item: Input) -> bool:
    try:
        return item.path.stat().st_size < _SMALL_FILE
    except OSError:
        return True


def _outcomes(attempts: Attempts, items: list[Input]) -> Iterator[Outcome]:
    """Small inputs go several at a time; a large one has the machine to itself."""
    for small, group in groupby(items, _is_small):
        some = list(group)
        concurrency = min(attempts.executor.concurrency(), len(some)) if small else 1
        yield from in_threads(partial(attempts.attempt, concurrency=concurrency), some, concurrency)


def run_batch(job: JobInputs, lake: Lake, executor: Executor, process: Process) -> list[Outcome]:
    """Run every input, whatever becomes of the others, and bring the catalog up to date."""

    def work(workspace: Path) -> list[Outcome]:
        items = inputs.expand(job.paths, lake, workspace)
        executor.observer.found(len(items))
        attempts, outcomes = Attempts(job.request, lake, workspace, executor, process), []
        due = time.monotonic() + _REFRESH_SECONDS
        for outcome in _outcomes(attempts, items):
            outcomes.append(outcome)
            executor.observer.finished(outcome)
            # A long batch shows its results on the way, but spends at most a fiftieth on that.
            if (started := time.monotonic()) > due and len(outcomes) < len(items):
                with suppress(LakeError):  # the last refresh reports it
                    catalog.refresh(lake)
                due = time.monotonic() + max(_REFRESH_SECONDS, 50 * (time.monotonic() - started))
        with attempts.connection() as connection:
            catalog.refresh(lake, connection)
        return outcomes

    with lake.workspace() as workspace:
        return interruptible(partial(work, workspace))
