"""Taking a group of runs from their inputs to the lake. Each is published, or fails, on its own."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from queue import SimpleQueue
from typing import Any, Self

from gridlake import budget
from gridlake.lake.manifest import Manifest
from gridlake.runner import stages, together
from gridlake.runner.executor import Executor, Process
from gridlake.runner.helper import Helper
from gridlake.runner.run import Run
from gridlake.runner.stages import Done
from gridlake.runner.together import Runs
from gridlake.threads import in_threads

ProcessGroup = Callable[[Runs, Executor], Iterable[Manifest | Exception]]
"""Gives each run's manifest or error, in the order of the runs."""

Prepared = Done | Exception | None

_LOT = 64  # runs that share their queries
_WORTH_HELPERS = 100  # runs; a process takes as long to start as thirty of them take to run


def _or_error(work: Callable[[], Manifest]) -> Manifest | Exception:
    try:
        return work()
    except Exception as error:
        return error


def one_by_one(process: Process, runs: Runs, executor: Executor) -> Iterator[Manifest | Exception]:
    """Each run takes its own steps, as Prefect's tasks must."""

    def attempt(run: Run[Any]) -> Manifest | Exception:
        return _or_error(partial(executor.run_input, run, process, alone=len(runs) == 1))

    return in_threads(attempt, runs, min(executor.concurrency(), len(runs)))


class InLots:
    """Prepares runs in lots that share their queries, and many lots in helper processes."""

    def __init__(self) -> None:
        self.helpers: list[Helper] = []
        self.idle: SimpleQueue[Helper] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._dismiss_helpers()

    def _dismiss_helpers(self) -> None:
        while self.helpers:
            self.helpers.pop().close()
        self.idle = SimpleQueue()

    def _by_a_helper(self, lot: Runs) -> list[Prepared]:
        helper = self.idle.get()
        try:
            smaller = [replace(run, memory=run.memory - budget.LEAST) for run in lot]
            return list(helper.prepare(smaller))
        finally:
            self.idle.put(helper)

    def __call__(self, runs: Runs, executor: Executor) -> Iterator[Manifest | Exception]:
        if len(runs) == 1 or any(run.source.may_be_compressed for run in runs):
            self._dismiss_helpers()  # a large input needs their memory
            return one_by_one(stages.process, runs, executor)
        cores = executor.concurrency()
        prepare: Callable[[Runs], Sequence[Prepared]]
        if cores > 1 and len(runs) >= _WORTH_HELPERS and runs[0].memory > 2 * budget.LEAST:
            while len(self.helpers) < min(cores, math.ceil(len(runs) / _LOT)):
                self.helpers.append(Helper())
                self.idle.put(self.helpers[-1])
            prepare = self._by_a_helper
        else:
            prepare = partial(together.prepare, executor=executor)

        def finish(item: tuple[Run[Any], Prepared]) -> Manifest | Exception:
            run, done = item
            if isinstance(done, Exception):
                return done
            if done is None:  # it failed in a helper, and is run again here for its error
                shutil.rmtree(run.folder, ignore_errors=True)
                return _or_error(partial(stages.process, run, executor))
            executor.observer.progress(run.manifest.input, "publish", 0, 0)
            return _or_error(partial(stages.publish, run, executor, done))

        size = min(_LOT, math.ceil(len(runs) / cores))
        lots = [runs[start : start + size] for start in range(0, len(runs), size)]
        by_lot: Iterator[Sequence[Prepared]] = in_threads(prepare, lots, cores)
        prepared = chain.from_iterable(by_lot)
        return in_threads(finish, zip(runs, prepared, strict=True), cores)
