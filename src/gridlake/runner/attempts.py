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
from gridlake.lake import events, moments, verdicts
from gridlake.lake.history import History, InputState
from gridlake.lake.manifest import Manifest, now
from gridlake.lake.moments import Moment
from gridlake.lake.run_views import RunViews
from gridlake.results import Failure, Outcome, Result
from gridlake.runner import changes, judging
from gridlake.runner.executor import Executor, Process
from gridlake.runner.failures import explained
from gridlake.runner.inputs import Input
from gridlake.runner.queries import connection_for
from gridlake.runner.request import Request
from gridlake.runner.retries import with_retries
from gridlake.runner.run import Run
from gridlake.runner.source import Source

_OVERHEAD = 450_000_000  # bytes for the interpreter, its libraries and a reader's buffers


class Attempts:
    """What the inputs of one batch share. `attempt` may be called from several threads."""

    def __init__(
        self,
        request: Request,
        history: History,
        workspace: Path,
        executor: Executor,
        process: Process,
    ) -> None:
        self.request = request
        self.history = history
        self.lake = history.lake
        self.workspace = workspace
        self.executor = executor
        self.process = process
        self.news: list[tuple[Manifest, Moment | None]] = []  # for `events.note_current`
        allowed = request.settings.memory or machine.available_memory() // 2
        self.memory = max(allowed - _OVERHEAD, allowed // 4)

    def attempt(self, item: Input, concurrency: int) -> Outcome:
        """`concurrency` is the number of inputs that share the machine."""
        request, settings = self.request, self.request.settings
        if item.problem:
            error = NoInputError(item.problem, file=item.name)
            return Failure(item.name, request.pipeline.name, request.job, None, None, error)
        history = self.history.of(request.pipeline.name, request.job, item.name)
        attempt = changes.new_attempt(request, item.name, history.last_moment)
        state = history.state()
        current = state.current if state else None
        try:
            inspect = partial(Source.inspect, item.path, request, settings.settle)
            source = with_retries(inspect)
            attempt = changes.with_content(attempt, source)
            if current and not changes.reason_to_run(request, attempt, current):
                run = current
                result = self._result(run, "unchanged", self._judged(run, concurrency))
            else:
                run = self._compute(attempt, source, concurrency)
                result = self._result(run, "ok", run.checks)
        except Exception as error:
            return self._failure(attempt, explained(error, item.name), state)

        supersedes = bool(history.run_ids) and history.run_ids[-1] < run.run_id
        if run is current and state and state.state != "ok":
            self.news.append((run, moments.of_run(attempt.run_id)))
        elif supersedes and history.entry.latest_run != run.run_id:
            self.news.append((run, None))
        return result

    def record_news(self) -> None:
        """Tell the ledger of the inputs that have recovered, and of runs that supersede others."""
        if self.news:
            with self.lake.changing() as ledger:
                while self.news:
                    events.note_current(ledger, *self.news.pop())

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
            with_retries(partial(os.makedirs, folder / "draft", exist_ok=True))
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

    def _record(self, failed: Manifest, state: InputState | None) -> Manifest:
        """Record a failure, unless the input is already failing in just this way."""
        last = changes.repeated_failure(self.request, failed, state)
        if last and last.error == failed.error:
            return last
        with self._folder() as folder:
            self.lake.publish(folder / "draft", failed)
        return failed

    def _failure(
        self, attempt: Manifest, error: GridlakeError, state: InputState | None
    ) -> Failure:
        run_id, path = None, None
        if not isinstance(error, InputBusyError):
            failed = replace(attempt, status="failed", error=str(error), finished_at=now())
            with suppress(OSError):  # the disk may be what failed
                record = self._record(failed, state)
                run_id, path = record.run_id, self.lake.folder(record)
        return Failure(attempt.input, attempt.pipeline, attempt.job, run_id, path, error)
