"""How a pipeline is declared, and how its steps run in this process."""

import importlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import duckdb
import polars as pl

from gridlake import machine, sql
from gridlake.errors import UsageError
from gridlake.options import Options, unknown
from gridlake.results import Outcome, Summary
from gridlake.runner.run import Run
from gridlake.threads import checkpoint, in_threads

Item = TypeVar("Item")
Value = TypeVar("Value")

Facts = dict[str, Any]
"""What a step adds to the manifest, by field."""

RETRY_DELAYS = (0.5, 2.0)


@dataclass(frozen=True)
class Step:
    name: str
    work: Callable[[Run[Any], "Executor"], Facts | None]


@dataclass(frozen=True)
class Pipeline:
    name: str
    options: type[Options]
    summary: type[Summary]
    answers: tuple[str, ...]
    """The summary's figures that are parts 1 and 2."""
    load: Callable[[Run[Any]], Facts]
    """Reads the input file. No other step may."""
    steps: Mapping[str, Sequence[Step]]
    """By engine. Between them and `load`, they write every stored table."""


def pipeline_named(name: str) -> Pipeline:
    if name not in sql.pipelines():
        raise UsageError(unknown("pipeline", name, sql.pipelines()))
    found: Pipeline = importlib.import_module(f"gridlake.pipelines.{name}").PIPELINE
    return found


def is_io_fault(error: BaseException) -> bool:
    if isinstance(error, pl.exceptions.ComputeError):  # how polars reports a failed write
        return "os error" in str(error)
    return isinstance(error, OSError | duckdb.IOException)


def with_retries(work: Callable[[], Value]) -> Value:
    for delay in RETRY_DELAYS:
        try:
            return work()
        except Exception as error:
            if not is_io_fault(error):
                raise
        checkpoint(pause=delay)
    return work()


class Observer:
    """Hears of a batch's progress, from any thread."""

    def found(self, inputs: int) -> None: ...

    def progress(self, input: str, step: str, done: int, total: int) -> None: ...

    def finished(self, outcome: Outcome) -> None: ...


@dataclass
class Executor:
    """Runs steps in this process, and bands on its threads. The flows put tasks around both."""

    observer: Observer = field(default_factory=Observer)

    def lanes(self) -> int:
        """How many small inputs to work on at once."""
        return machine.cores()

    def call(self, run: Run[Any], step: Step) -> Facts | None:
        return with_retries(lambda: step.work(run, self))

    def each(
        self,
        run: Run[Any],
        name: str,
        work: Callable[[Run[Any], Item], Value],
        bands: Sequence[Item],
    ) -> list[Value]:
        """Do `work` on each band, in any order, and give the results in theirs."""
        return self.gathered(
            run, name, in_threads(partial(work, run), bands, run.threads), len(bands)
        )

    def gathered(
        self, run: Run[Any], name: str, coming: Iterable[Value], total: int
    ) -> list[Value]:
        results = []
        for result in coming:
            results.append(result)
            self.observer.progress(run.input, name, len(results), total)
        return results

    def perform(self, run: Run[Any], steps: Sequence[Step], alone: bool) -> Facts:
        """Run steps in order. `alone` is False where other inputs are being worked on too."""
        facts: Facts = {"steps": {}}
        for step in steps:
            checkpoint()
            self.observer.progress(run.input, step.name, 0, 0)
            started = time.perf_counter()
            facts |= self.call(run, step) or {}
            facts["steps"][step.name] = round(time.perf_counter() - started, 4)
        return facts
