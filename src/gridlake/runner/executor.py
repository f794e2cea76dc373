"""Where the work is done: in this process, unless a subclass in flows/ says otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gridlake import machine
from gridlake.lake.manifest import Manifest
from gridlake.runner.observer import Observer
from gridlake.runner.retries import with_retries
from gridlake.runner.run import Run
from gridlake.threads import in_threads

Item = TypeVar("Item")
Value = TypeVar("Value")

Process = Callable[[Run[Any], "Executor"], Manifest]
"""Takes a run from its input to the lake."""


@dataclass
class Executor:
    observer: Observer = field(default_factory=Observer)

    def concurrency(self) -> int:
        """How many small inputs to work on at once."""
        return machine.cores()

    def run_input(self, run: Run[Any], process: Process, alone: bool) -> Manifest:
        """`alone` is False where other inputs are being worked on too."""
        return process(run, self)

    def call(
        self, run: Run[Any], name: str, work: Callable[[], Value], after: Sequence[object]
    ) -> Value:
        """Do one step. `after` holds the results of the steps that it has waited for."""
        return with_retries(work)

    def band_results(
        self, run: Run[Any], name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> Iterator[Value]:
        return in_threads(work, bands, run.threads)

    def each(
        self, run: Run[Any], name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> list[Value]:
        """Do `work` on each band, in any order, and give the results in the order of the bands."""
        results = []
        for result in self.band_results(run, name, work, bands):
            results.append(result)
            self.observer.progress(run.manifest.input, name, len(results), len(bands))
        return results
