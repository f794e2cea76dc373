"""Taking one input from its fingerprint to a published run, or to a recorded failure."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gridlake import machine
from gridlake.db.connection import Connection
from gridlake.errors import GridlakeError, InputBusyError, NoInputError
from gridlake.lake import verdicts
from gridlake.lake.manifest import Manifest, digest, now
from gridlake.lake.run_views import RunViews
from gridlake.lake.store import Lake
from gridlake.readers.source import Source
from gridlake.results import Failure, Outcome, Result
from gridlake.runner import changes, judging
from gridlake.runner.executor import Executor, Process
from gridlake.runner.failures import explained
from gridlake.runner.inputs import Input
from gridlake.runner.queries import connection_for
from gridlake.runner.request import Request
from gridlake.runner.retries import with_retries
from gridlake.runner.run import Run

_OVERHEAD = 450_000_000  # bytes for the interpreter, its libraries and a reader's buffers


class Attempts:
    """What the inputs of one batch share. `attempt` may be called from several threads."""

    def __init__(
        self, request: Request, lake: Lake, workspace: Path, executor: Executor, process: Process
    ) -> None:
        self.request = request
        self.lake = lake
        self.workspace = workspace
        self.executor = executor
        self.process = process
        self.history = lake.history(request.pipeline.name)
        allowed = request.settings.memory or machine.available_memory() // 2
        self.memory = max(allowed - _OVERHEAD, allowed // 4)

    def attempt(self, item: Input, concurrency: int) -> Outcome:
        """`concurrency` is the number of inputs that share the machine."""
        request, settings = self.request, self.request.settings
        if item.problem:
            error = NoInputError(item.problem, file=item.name)
            return Failure(item.name, request.pipeline.name, request.job, None, None, error)
        earlier = self.history.get(digest(request.job, item.name), [])
        attempt = changes.new_attempt(request, item.name, earlier)
        current = self.lake.latest_good(attempt.pipeline, earlier)
        try:
            inspect = partial(Source.inspect, item.path, settings.settle, settings.force)
            source = with_retries(inspect)
            attempt = changes.with_content(attempt, source)
            if current and not changes.reason_to_run(request, attempt, current):
                return self._result(current, "unchanged", self._judged(current, concurrency))
            run = self._compute(attempt, source, concurrency)
            return self._result(run, "ok", run.checks)
        except Exception as error:
            return self._failure(attempt, explained(error, item.name), earlier)

    def _share(self, concurrency: int) -> tuple[int, int]:
        """One input's bytes and threads."""
        cores = machine.cores()
        return self.memory // min(concurrency, cores), max(1, cores // concurrency)

    def connection(self, concurrency: int = 1) -> AbstractContextManager[Connection]:
        return connection_for(self.workspace, *self._share(concurrency))

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        folder = self.workspace / os.urandom(8).hex()
        try:
            (folder / "draft").mkdir(parents=True)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _compute(self, attempt: Manifest, source: Source, concurrency: int) -> Manifest:
        request, (memory, threads) = self.request, self._share(concurrency)
        with self._folder() as folder:
            run = Run(request, request.options, attempt, source, self.lake, folder, memory, threads)
            return self.executor.run_input(run, self.process, alone=concurrency == 1)

    def _judged(self, run: Manifest, concurrency: int) -> verdicts.Verdicts:
        """A published run's verdicts, with those of the checks that have come since."""
        found = verdicts.read(self.lake, run) if self.request.checks else {}
        if new_checks := judging.unjudged(self.request.checks, found):
            with self.connection(concurrency) as connection:
                views = RunViews(connection, run.pipeline, run.stamp, partial(self.lake.parts, run))
                found |= judging.judge(views, new_checks)
            verdicts.write(self.lake, run, found, self.workspace)
        return found

    def _result(
        self, run: Manifest, status: Literal["ok", "unchanged"], found: verdicts.Verdicts
    ) -> Result[Any]:
        notes = (*run.notes, *judging.enforce(self.request.checks, found))
        summary, path = self.request.pipeline.summary(**run.summary), self.lake.folder(run)
        return Result(run.input, run.pipeline, run.job, run.run_id, status, path, summary, notes)

    def _record(self, failed: Manifest, earlier: list[str]) -> Manifest:
        """Record a failure, unless the last record of this input is of the same one."""
        last = self.lake.manifest(failed.pipeline, earlier[0]) if earlier else None
        if (
            last
            and last.error == failed.error
            and not changes.difference(self.request, failed, last)
        ):
            return last
        with self._folder() as folder:
            self.lake.publish(folder / "draft", failed)
        return failed

    def _failure(self, attempt: Manifest, error: GridlakeError, earlier: list[str]) -> Failure:
        run_id, path = None, None
        if not isinstance(error, InputBusyError):
            failed = replace(attempt, status="failed", error=str(error), finished_at=now())
            with suppress(OSError):  # the disk may be what failed
                record = self._record(failed, earlier)
                run_id, path = record.run_id, self.lake.folder(record)
        return Failure(attempt.input, attempt.pipeline, attempt.job, run_id, path, error)
