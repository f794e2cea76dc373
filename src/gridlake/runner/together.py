"""Preparing several small runs with shared queries.

A query costs a small run more than all its other work. But the summary and the audits keep runs
apart by `run_id`, so one query can serve many runs. A run that such a query finds fault with, or
each of them if it fails, then takes the step alone, and so gets its own error.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import duckdb

from gridlake.graph import builtin
from gridlake.lake.run_views import RunViews
from gridlake.runner import judging, stages
from gridlake.runner.executor import Executor
from gridlake.runner.queries import connection_for
from gridlake.runner.retries import with_retries
from gridlake.runner.run import Run
from gridlake.runner.stages import Done, StepResult

Runs = Sequence[Run[Any]]

_SUMMARY = "summary"


@contextmanager
def _views_of_all(runs: Runs) -> Iterator[RunViews]:
    def parts(table: str) -> list[str]:
        return [part for run in runs for part in run.parts(table)]

    first = runs[0]
    with connection_for(first.folder.parent, first.memory, first.threads) as connection:
        yield RunViews(connection, first.manifest.pipeline, None, parts)


def _summaries(runs: Runs) -> dict[str, dict[str, Any]]:
    """Each run's row, by its id."""
    table = builtin.tables(runs[0].manifest.pipeline)[_SUMMARY]
    with suppress(duckdb.Error), _views_of_all(runs) as views:
        views.provide(table.reads)
        found = views.connection.sql(table.query or "")
        rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
        return {row["run_id"]: row for row in rows}
    return {}


def _passing(runs: Runs) -> set[str]:
    """The ids of the runs in which no audit finds a row."""
    with suppress(duckdb.Error), _views_of_all(runs) as views:
        return {run.manifest.run_id for run in runs} - judging.offending_runs(views)
    return set()


class _Progress:
    """How far each of some runs has come, or why it has stopped."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self.states: list[Done | Exception] = [{} for _ in runs]

    def advance(self, stage: Callable[[Run[Any], Done], Done]) -> None:
        for at, (run, done) in enumerate(zip(self.runs, self.states, strict=True)):
            if not isinstance(done, Exception):
                try:
                    self.states[at] = stage(run, done)
                except Exception as error:
                    self.states[at] = error

    def ask(self, query: Callable[[Runs], Any]) -> tuple[Any, StepResult]:
        """A query's answer for the runs that go on, and each one's share of its time."""
        pairs = zip(self.runs, self.states, strict=True)
        going = [run for run, done in pairs if not isinstance(done, Exception)]
        started = time.perf_counter()
        answer = query(going) if going else None
        return answer, StepResult(None, round((time.perf_counter() - started) / len(self.runs), 4))


def prepare(runs: Runs, executor: Executor) -> list[Done | Exception]:
    """All but publishing, for runs of one request."""
    progress, node = _Progress(runs), runs[0].request.plan.get(_SUMMARY)
    until = _SUMMARY if node and node.step is None else None
    progress.advance(
        lambda run, _: stages.transform(run, executor, stages.load(run, executor), until)
    )
    if until:
        rows, summarising = progress.ask(_summaries)

        def from_the_summary(run: Run[Any], done: Done) -> Done:
            if row := rows.get(run.manifest.run_id):
                with_retries(partial(run.write_row, _SUMMARY, **row))
                done = {**done, _SUMMARY: summarising}
            return stages.transform(run, executor, done)

        progress.advance(from_the_summary)

    passing, auditing = progress.ask(_passing)

    def audited(run: Run[Any], done: Done) -> Done:
        if run.manifest.run_id in passing and not run.settings.audit:
            done = {**done, "audit": auditing}
        return stages.audit(run, executor, done)

    progress.advance(audited)
    return progress.states
