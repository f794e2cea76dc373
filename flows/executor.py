"""Where each piece of work is done. Here it is a plain call; subclasses make it a Prefect task."""

import math
import shutil
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from gridlake.base import machine
from gridlake.base.threads import in_threads, interruptible
from gridlake.engine.attempts import Attempt, with_retries
from gridlake.engine.job import Job, Observer
from gridlake.engine.results import Outcome
from gridlake.engine.run import Run
from gridlake.flows.helper import Helper
from gridlake.lake.store import Lake
from gridlake.project.definition import StageResult

Item = TypeVar("Item")
Value = TypeVar("Value")
Stage = TypeVar("Stage", bound=StageResult)

Batch = list[Attempt]
Prepare = Callable[[Batch, "Executor"], Batch]

_BATCH_SIZE = 64
# From this many runs on, helper processes pay. One takes as long to start as thirty runs take.
_WORTH_HELPERS = 100


@dataclass
class Executor:
    """Does jobs, stages, steps and bands in this process, and tells an observer how they go."""

    observer: Observer = field(default_factory=Observer)

    def job(
        self, job: Job, lake: Lake, work: Callable[["Executor"], list[Outcome]]
    ) -> list[Outcome]:
        """Run a job. `work` is given the executor for the job's own steps."""
        return work(self)

    def stage(self, name: str, about: str, work: Callable[[], Stage]) -> Stage:
        """Do a stage that comes after the jobs, and tell how it went."""
        result = interruptible(work)
        for change in result.changes():
            self.observer.tell("info", change)
        for note in result.notes:
            self.observer.tell("note", note)
        for error in result.errors.values():
            self.observer.tell("error", str(error))
        return result

    def step(
        self, name: str, input: str, work: Callable[[], Value], after: Sequence[object]
    ) -> Value:
        """Take one step of a run. `after` holds the results of the steps that it has waited for."""
        self.observer.progress(input, name, 0, 0)
        return with_retries(work)

    def bands(
        self, run: Run, name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> Iterator[Value]:
        """Work on each band of a step, and give the results in the order of the bands."""
        for done, result in enumerate(self._band_results(run, name, work, bands), 1):
            self.observer.progress(run.stamp.input, name, done, len(bands))
            yield result

    def in_batches(
        self, prepare: Prepare, attempts: list[Attempt]
    ) -> Generator[Attempt, None, None]:
        """Cut some attempts into batches, and prepare several at once. Gives them in order."""
        if not attempts:
            return
        cores = machine.cores()
        at_once = min(self._concurrency(), len(attempts))
        for attempt in attempts:
            memory = attempt.run.memory // min(at_once, cores)
            attempt.run = replace(attempt.run, memory=memory, threads=max(1, cores // at_once))
        size = min(self._batch_size(attempts), math.ceil(len(attempts) / at_once))
        batches = [attempts[start : start + size] for start in range(0, len(attempts), size)]
        with ExitStack() as stack:
            for batch in in_threads(self._place(prepare, batches, stack), batches, at_once):
                yield from batch

    def _band_results(
        self, run: Run, name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> Iterator[Value]:
        return in_threads(work, bands, run.threads)

    def _concurrency(self) -> int:
        return machine.cores()

    def _batch_size(self, attempts: list[Attempt]) -> int:
        may_be_large = any(attempt.source.may_be_compressed for attempt in attempts)
        return 1 if may_be_large else _BATCH_SIZE

    def _place(
        self, prepare: Prepare, batches: list[Batch], stack: ExitStack
    ) -> Callable[[Batch], Batch]:
        """Return a function that prepares a batch: in its thread, or in a helper process."""
        cores = machine.cores()
        are_many = len(batches[0]) > 1 and sum(map(len, batches)) >= _WORTH_HELPERS
        has_memory = batches[0][0].run.memory > 2 * machine.LEAST_MEMORY
        if cores == 1 or not are_many or not has_memory:
            return lambda batch: prepare(batch, self)
        idle: SimpleQueue[Helper] = SimpleQueue()
        for _ in range(min(cores, len(batches))):
            idle.put(stack.enter_context(closing(Helper())))
        return partial(self._in_a_helper, prepare, idle)

    def _in_a_helper(self, prepare: Prepare, idle: SimpleQueue[Helper], batch: Batch) -> Batch:
        for attempt in batch:
            attempt.run = replace(attempt.run, memory=attempt.run.memory - machine.LEAST_MEMORY)
        helper = idle.get()
        try:
            prepared = helper.call(partial(prepare, batch, Executor()))
        finally:
            idle.put(helper)
        if prepared is None:  # the helper has died
            for attempt in batch:
                shutil.rmtree(attempt.run.folder, ignore_errors=True)
            return prepare(batch, self)
        return prepared
