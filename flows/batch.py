"""The runs of a batch of inputs: load, transform, audit and publish.

A batch takes each step together, so that its runs can share a query. A large input is a batch of
one. A run that fails drops out, and the others go on.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import duckdb
import polars as pl

from gridlake.base.errors import GridlakeError
from gridlake.base.machine import release_memory
from gridlake.base.threads import OutOfTimeError, checkpoint, interruptible
from gridlake.engine import calls, checking, debugging
from gridlake.engine.attempts import Attempt, StepResult, as_gridlake_error, with_retries
from gridlake.engine.checking import audits_of, can_be_shared
from gridlake.engine.job import LOAD
from gridlake.engine.plan import Node
from gridlake.engine.querying import views_of
from gridlake.engine.run import ManifestUpdate, Run
from gridlake.flows.executor import Executor
from gridlake.lake import parquet
from gridlake.lake.records import Manifest, now
from gridlake.lake.store import Lake

Alone = Callable[[Attempt], object]
Shared = Callable[[Sequence[Run]], set[str]]


def _write_together(node: Node, runs: Sequence[Run]) -> set[str]:
    served: set[str] = set()
    if node.step or node.calls:
        return served
    table = runs[0].pipeline.tables[node.name]
    if not (table.query and can_be_shared(runs[0].pipeline, table)):
        return served
    with suppress(duckdb.Error, OSError), views_of(runs, alone=False) as views:
        views.provide(table.reads)
        rows = pl.DataFrame(views.connection.sql(table.query)).sort(table.key or "run_id")
        by_run = rows.partition_by("run_id", as_dict=True)
        for run in runs:
            if (own := by_run.get((run.stamp.run_id,))) is not None:
                run.write(table.name, own)
                served.add(run.stamp.run_id)
    return served


def _audit_together(runs: Sequence[Run]) -> set[str]:
    """A run is served if no audit finds a row in it."""
    with suppress(duckdb.Error), views_of(runs, alone=False) as views:
        audits = audits_of(runs[0])
        if all(can_be_shared(runs[0].pipeline, each) for each in audits):
            passing = {run.stamp.run_id for run in runs}
            for each in audits:
                views.provide(each.reads)
                failing = views.connection.execute(f"select distinct run_id from ({each.query}\n)")
                passing -= {run_id for (run_id,) in failing.fetchall()}
            return passing
    return set()


def take_steps(batch: list[Attempt], executor: Executor) -> None:
    """Load each input, write its tables, and run its audits and checks."""
    job = batch[0].job
    for attempt in batch:
        attempt.run = replace(
            attempt.run, map_bands=executor.bands, listener=partial(_hear, attempt, executor)
        )
    take = partial(_take_step, batch, executor)

    take(LOAD, (), _load)
    last_user = {earlier: name for name, node in job.plan.items() for earlier in node.after}
    for name, node in job.plan.items():
        if name != LOAD:
            take(name, node.after, partial(_build, node), partial(_write_together, node))
            _let_go(batch, [each for each in node.after if last_user[each] == name])
    take("audit", [name for name in job.plan if name not in last_user], _audit, _audit_together)
    if job.checks:
        take("checks", ["audit"], _check)


def prepare(batch: list[Attempt], executor: Executor) -> list[Attempt]:
    """All but publishing. It writes only in the runs' own folders, so it can be done anywhere."""
    take_steps(batch, executor)
    for attempt in batch:
        if attempt.job.debug:
            with _failing_alone(attempt):
                attempt.debug_lines = debugging.list_steps(attempt)
                debugging.keep_tables(attempt)
                if attempt.error and LOAD in attempt.steps:
                    attempt.manifest = _with_tables(attempt)
        if not attempt.error:
            with _failing_alone(attempt):
                attempt.finished = with_retries(partial(_manifest, attempt))
    return batch


def publish(attempt: Attempt, lake: Lake, executor: Executor) -> Attempt:
    """Make a prepared run appear in the lake, whole."""
    if manifest := attempt.finished:
        manifest.finished_at = now()
        last_step = list(attempt.steps.values())[-1]
        with _failing_alone(attempt):
            work = partial(lake.publish, attempt.run.draft, manifest)
            executor.step("publish", manifest.input, work, after=[last_step])
    return attempt


def _hear(attempt: Attempt, executor: Executor, work: str, place: str) -> None:
    attempt.place = place
    if work:
        executor.observer.progress(attempt.manifest.input, work, 0, 0)


@contextmanager
def _failing_alone(attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        attempt.error = as_gridlake_error(error, attempt.manifest.input, attempt.job.settings)


def _take_step(
    batch: list[Attempt],
    executor: Executor,
    name: str,
    after: Sequence[str],
    alone: Alone,
    shared: Shared | None = None,
) -> None:
    """Take one step for every run that has not failed: by a shared query, or else one by one."""
    going = [attempt for attempt in batch if not attempt.error]
    started = time.perf_counter()
    are_together = len(going) > 1 and not going[0].job.settings.timeout
    served = shared([attempt.run for attempt in going]) if shared and are_together else set()
    seconds = time.perf_counter() - started
    for attempt in going:
        checkpoint()
        if attempt.manifest.run_id in served:
            attempt.steps[name] = StepResult(None, seconds / len(going))
            continue
        started = time.perf_counter()
        with _failing_alone(attempt):
            work = partial(_timed, name, alone, attempt)
            awaited = [attempt.steps[each] for each in after]
            attempt.steps[name] = executor.step(name, attempt.manifest.input, work, awaited)
        if attempt.error:
            attempt.failed_step = {name: time.perf_counter() - started}


def _timed(name: str, work: Alone, attempt: Attempt) -> StepResult:
    """Take a step, in what the earlier ones have left of the input's time."""
    job, started, attempt.place = attempt.job, time.perf_counter(), name
    if job.settings.timeout is None:
        return StepResult(work(attempt), time.perf_counter() - started)
    left = job.settings.timeout - sum(each.seconds for each in attempt.steps.values())
    try:
        returned = interruptible(partial(work, attempt), left)
    except OutOfTimeError as error:
        raise GridlakeError(
            f"{attempt.place}: it was still at work when the input had taken "
            f"{job.settings.timeout:g} s; if it is not an endless loop, raise --timeout"
        ) from error
    return StepResult(returned, time.perf_counter() - started)


def _build(node: Node, attempt: Attempt) -> object:
    values = [value for name in node.after for value in attempt.steps[name].values]
    return calls.take_step(node, attempt.job, attempt.run, attempt.source, values)


def _let_go(batch: list[Attempt], steps: list[str]) -> None:
    """Free what some steps gave, such as a grid's million values, once no other needs it."""
    for attempt in batch:
        for result in (attempt.steps[name] for name in steps if name in attempt.steps):
            result.values = tuple(each for each in result.values if type(each) is ManifestUpdate)
    if budget := batch[0].run.settings.memory:
        release_memory(budget)


def _load(attempt: Attempt) -> object:
    """Read the input file, and make sure that it is still the one that was fingerprinted."""
    attempt.run.draft.mkdir(parents=True, exist_ok=True)
    if not attempt.source.is_at_hand:
        attempt.source = attempt.source.copied_to(attempt.run.folder / "input")
    try:
        returned = _build(attempt.job.plan[LOAD], attempt)
    except Exception:
        attempt.source.confirm()  # a file that is being written is not a bad file
        raise
    attempt.source.confirm()
    return returned


def _audit(attempt: Attempt) -> ManifestUpdate:
    return checking.audit(attempt.run)


def _check(attempt: Attempt) -> ManifestUpdate:
    with views_of([attempt.run]) as views:
        results = checking.results_of(views, attempt.job.checks)
    checking.enforce(attempt.job.checks, results)
    return ManifestUpdate(checks=results)


def _with_tables(attempt: Attempt) -> Manifest:
    """The attempt's manifest, with the steps that it has taken and the tables that it has."""
    run, written = attempt.run, attempt.run.files().parts
    tables = {name: parts for name, parts in written.items() if name not in run.pipeline.called}
    return replace(
        attempt.manifest,
        steps={name: result.seconds for name, result in attempt.steps.items()},
        tables={
            table: {os.path.basename(part): os.path.getsize(part) for part in parts}
            for table, parts in tables.items()
        },
        checksums={
            f"{table}/{os.path.basename(part)}": run.checksum(table, part)
            for table, parts in tables.items()
            for part in parts
        },
        columns={
            name: table.names for name, table in run.pipeline.tables.items() if name in tables
        },
    )


def _manifest(attempt: Attempt) -> Manifest:
    """The manifest of an attempt that has taken all its steps."""
    run, manifest = attempt.run, _with_tables(attempt)
    values = [value for result in attempt.steps.values() for value in result.values]
    updates = [value for value in values if isinstance(value, ManifestUpdate)]
    summary = [f"{run.draft}/summary/{part}" for part in manifest.tables["summary"]]
    return replace(
        manifest,
        audited=run.settings.audit,
        form={key: value for update in updates for key, value in update.form.items()},
        notes=[note for update in updates for note in update.notes],
        work={key: value for update in updates for key, value in update.work.items()},
        checks={key: value for update in updates for key, value in update.checks.items()},
        summary=parquet.figures(run.pipeline.tables["summary"], summary),
    )
