"""Taking one input from its fingerprint to a published run, or to a recorded failure."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gridlake import budget, machine
from gridlake.db.connection import Connection
from gridlake.errors import GridlakeError, InputBusyError, NoInputError
from gridlake.lake import events, moments, verdicts
from gridlake.lake.history import History, InputHistory, InputState
from gridlake.lake.manifest import Manifest, now
from gridlake.lake.moments import Moment
from gridlake.lake.run_views import RunViews
from gridlake.results import Failure, Outcome, Result
from gridlake.runner import changes, judging
from gridlake.runner.executor import Executor
from gridlake.runner.failures import explained
from gridlake.runner.groups import ProcessGroup
from gridlake.runner.inputs import Input
from gridlake.runner.queries import connection_for
from gridlake.runner.request import Request
from gridlake.runner.retries import with_retries
from gridlake.runner.run import Run
from gridlake.runner.source import Source


class _Attempt(NamedTuple):
    """An input that has to run."""

    manifest: Manifest
    source: Source
    history: InputHistory
    state: InputState | None


class Attempts:
    """What the inputs of one batch share."""

    def __init__(
        self,
        request: Request,
        history: History,
        workspace: Path,
        executor: Executor,
        process: ProcessGroup,
    ) -> None:
        self.request = request
        self.history = history
        self.lake = history.lake
        self.workspace = workspace
        self.executor = executor
        self.process = process
        self.news: list[tuple[Manifest, Moment | None]] = []  # for `events.note_current`
        self.memory = budget.for_data(request.settings.memory)

    def _begin(self, item: Input) -> Outcome | _Attempt:
        """Fingerprint an input. Gives its outcome if it needs no run."""
        request = self.request
        if item.problem:
            error = NoInputError(item.problem, file=item.name)
            return Failure(item.name, request.pipeline.name, request.job, None, None, error)
        history = self.history.of(request.pipeline.name, request.job, item.name)
        manifest = changes.new_attempt(request, item.name, history.last_moment)
        state = history.state()
        current = state.current if state else None
        try:
            source = with_retries(
                partial(Source.inspect, item.path, request, request.settings.settle)
            )
            manifest = changes.with_content(manifest, source)
            if current is None or changes.reason_to_run(request, manifest, current):
                return _Attempt(manifest, source, history, state)
            result = self._result(current, "unchanged", self._judged(current))
        except Exception as error:
            return self._failure(manifest, explained(error, item.name), state)
        if state and state.state != "ok":
            self.news.append((current, moments.of_run(manifest.run_id)))
        else:
            self._note_if_superseding(current, history)
        return result

    def _note_if_superseding(self, run: Manifest, history: InputHistory) -> None:
        supersedes = bool(history.run_ids) and history.run_ids[-1] < run.run_id
        if supersedes and history.entry.latest_run != run.run_id:
            self.news.append((run, None))

    def _end(self, attempt: _Attempt, computed: Manifest | Exception) -> Outcome:
        if isinstance(computed, Exception):
            error = explained(computed, attempt.manifest.input)
            return self._failure(attempt.manifest, error, attempt.state)
        self._note_if_superseding(computed, attempt.history)
        return self._result(computed, "ok", computed.checks)

    def outcomes(self, items: Sequence[Input]) -> Iterator[Outcome]:
        """Those of a group of inputs, which share the machine."""
        # In one thread, since most inputs are unchanged, and threads would fight over the GIL.
        begun = [self._begin(item) for item in items]
        attempts = [each for each in begun if isinstance(each, _Attempt)]
        share = self._share(min(self.executor.concurrency(), len(attempts)) or 1)
        request, options = self.request, self.request.options
        runs = [
            Run(request, options, each.manifest, each.source, self.lake, self._new_folder(), *share)
            for each in attempts
        ]
        computed = zip(runs, self.process(runs, self.executor) if runs else (), strict=True)
        for each in begun:
            if isinstance(each, _Attempt):
                run, manifest = next(computed)
                shutil.rmtree(run.folder, ignore_errors=True)
                yield self._end(each, manifest)
            else:
                yield each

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

    def connection(self) -> AbstractContextManager[Connection]:
        return connection_for(self.workspace, *self._share(1))

    def _new_folder(self) -> Path:
        """A name in the workspace, which goes with the batch at the latest."""
        return self.workspace / os.urandom(8).hex()

    def _judged(self, run: Manifest) -> verdicts.Verdicts:
        """A published run's verdicts, with those of the checks that have come since."""
        found = verdicts.read(self.lake, run) if self.request.checks else {}
        if new_checks := judging.unjudged(self.request.checks, found):
            with self.connection() as connection:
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
        (draft := self._new_folder()).mkdir()
        self.lake.publish(draft, failed)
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
