"""The runs of a batch of inputs: load, transform, audit and publish.

An attempt is an input that has to run, with how far it has come, and a batch is a list of attempts
of one job. `prepare` takes a batch's steps, each run in a folder of its own. `publish` then moves
one finished run into the lake.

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
from gridlake.engine.run import Run
from gridlake.engine.steps import ManifestUpdate
from gridlake.flows.executor import Executor
from gridlake.lake import parquet
from gridlake.lake.records import Manifest, now
from gridlake.lake.store import Lake

StepAlone = Callable[[Attempt], object]
"""Takes a step for one attempt, and returns what later steps need of it."""

StepTogether = Callable[[Sequence[Run]], set[str]]
"""Tries a step for many runs at once, and returns the ids of those that it has served."""


def take_steps(batch: list[Attempt], executor: Executor) -> None:
    """Load each input, write its tables, and run its audits and checks."""
    job = batch[0].job
    for attempt in batch:
        listener = partial(_report_progress, attempt, executor)
        attempt.run = replace(attempt.run, map_bands=executor.bands, listener=listener)
    take = partial(_take_step, batch, executor)

    take(LOAD, after=(), alone=_load)

    last_user = {earlier: name for name, node in job.plan.items() for earlier in node.after}
    for name, node in job.plan.items():
        if name == LOAD:
            continue
        take(
            name,
            after=node.after,
            alone=partial(_take_planned_step, node),
            together=partial(_write_together, node),
        )
        _free_values(batch, [earlier for earlier in node.after if last_user[earlier] == name])

    final_steps = [name for name in job.plan if name not in last_user]
    take("audit", after=final_steps, alone=_audit, together=_audit_together)
    if job.checks:
        take("checks", after=["audit"], alone=_check)


def prepare(batch: list[Attempt], executor: Executor) -> list[Attempt]:
    """Take all of a batch's steps, and make the manifest of each run that has not failed.

    It publishes nothing and writes only in the runs' own folders, so it can be done anywhere.
    """
    take_steps(batch, executor)
    for attempt in batch:
        if attempt.job.debug:
            with _failing_alone(attempt):
                _keep_for_debugging(attempt)
        if not attempt.error:
            with _failing_alone(attempt):
                attempt.finished = with_retries(partial(_final_manifest, attempt))
    return batch


def publish(attempt: Attempt, lake: Lake, executor: Executor) -> Attempt:
    """Make a prepared run appear in the lake, whole. One that has failed is passed over."""
    if manifest := attempt.finished:
        manifest.finished_at = now()
        last_step = list(attempt.steps.values())[-1]
        with _failing_alone(attempt):
            work = partial(lake.publish, attempt.run.draft, manifest)
            executor.step("publish", manifest.input, work, after=[last_step])
    return attempt


def _keep_for_debugging(attempt: Attempt) -> None:
    """List an attempt's steps and keep its tables for `--debug`, also if it has failed."""
    attempt.debug_lines = debugging.list_steps(attempt)
    debugging.keep_tables(attempt)
    if attempt.error and LOAD in attempt.steps:
        attempt.manifest = _manifest_so_far(attempt)


def _report_progress(attempt: Attempt, executor: Executor, work: str, place: str) -> None:
    """Show what `work` a long step is doing, and keep its `place` for a timeout to name."""
    attempt.place = place
    if work:
        executor.observer.progress(attempt.manifest.input, work, 0, 0)


@contextmanager
def _failing_alone(attempt: Attempt) -> Iterator[None]:
    """Record an error of the block on one attempt, so that the rest of its batch goes on."""
    try:
        yield
    except Exception as error:
        attempt.error = as_gridlake_error(error, attempt.manifest.input, attempt.job.settings)


def _take_step(
    batch: list[Attempt],
    executor: Executor,
    name: str,
    after: Sequence[str],
    alone: StepAlone,
    together: StepTogether | None = None,
) -> None:
    """Take one step for every run that has not failed: by a shared query, or else one by one."""
    active = [attempt for attempt in batch if not attempt.error]
    started = time.perf_counter()
    can_share = len(active) > 1 and not active[0].job.settings.timeout
    served: set[str] = set()
    if together and can_share:
        served = together([attempt.run for attempt in active])
    seconds = time.perf_counter() - started
    for attempt in active:
        checkpoint()
        if attempt.manifest.run_id in served:
            attempt.steps[name] = StepResult(None, seconds / len(active))
            continue
        started = time.perf_counter()
        with _failing_alone(attempt):
            work = partial(_take_timed_step, name, alone, attempt)
            awaited = [attempt.steps[earlier] for earlier in after]
            attempt.steps[name] = executor.step(name, attempt.manifest.input, work, awaited)
        if attempt.error:
            attempt.failed_step = {name: time.perf_counter() - started}


def _take_timed_step(name: str, work: StepAlone, attempt: Attempt) -> StepResult:
    """Take a step and time it. It has what the earlier steps have left of any timeout."""
    job = attempt.job
    attempt.place = name
    started = time.perf_counter()
    if job.settings.timeout is None:
        return StepResult(work(attempt), time.perf_counter() - started)
    seconds_left = job.settings.timeout - sum(step.seconds for step in attempt.steps.values())
    try:
        returned = interruptible(partial(work, attempt), seconds_left)
    except OutOfTimeError as error:
        raise GridlakeError(
            f"{attempt.place}: it was still at work when the input had taken "
            f"{job.settings.timeout:g} s; if it is not an endless loop, raise --timeout"
        ) from error
    return StepResult(returned, time.perf_counter() - started)


def _take_planned_step(node: Node, attempt: Attempt) -> object:
    """Take a step of the job's plan, with the values of the steps that it has waited for."""
    values = [value for name in node.after for value in attempt.steps[name].values]
    return calls.take_step(node, attempt.job, attempt.run, attempt.source, values)


def _free_values(batch: list[Attempt], steps: list[str]) -> None:
    """Free what some steps returned, such as a grid's million values, once no other needs it."""
    for attempt in batch:
        for name in steps:
            if name in attempt.steps:
                step = attempt.steps[name]
                step.values = tuple(value for value in step.values if type(value) is ManifestUpdate)
    if budget := batch[0].run.settings.memory:
        release_memory(budget)


def _load(attempt: Attempt) -> object:
    """Read the input file, and make sure that it is still the one that was fingerprinted."""
    attempt.run.draft.mkdir(parents=True, exist_ok=True)
    if not attempt.source.is_at_hand:
        attempt.source = attempt.source.copied_to(attempt.run.folder / "input")
    try:
        returned = _take_planned_step(attempt.job.plan[LOAD], attempt)
    except Exception:
        attempt.source.confirm()  # a file that is being written is not a bad file
        raise
    attempt.source.confirm()
    return returned


def _write_together(node: Node, runs: Sequence[Run]) -> set[str]:
    """Write a table for many runs by one query, if it can be shared. Return the ids served."""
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
            rows_of_run = by_run.get((run.stamp.run_id,))
            if rows_of_run is not None:
                run.write(table.name, rows_of_run)
                served.add(run.stamp.run_id)
    return served


def _audit_together(runs: Sequence[Run]) -> set[str]:
    """Audit many runs at once, if all audits can be shared. Return the ids of those that pass."""
    with suppress(duckdb.Error), views_of(runs, alone=False) as views:
        audits = audits_of(runs[0])
        if all(can_be_shared(runs[0].pipeline, audit) for audit in audits):
            passing = {run.stamp.run_id for run in runs}
            for audit in audits:
                views.provide(audit.reads)
                failing = views.connection.execute(f"select distinct run_id from ({audit.query}\n)")
                passing -= {run_id for (run_id,) in failing.fetchall()}
            return passing
    return set()


def _audit(attempt: Attempt) -> ManifestUpdate:
    return checking.audit(attempt.run)


def _check(attempt: Attempt) -> ManifestUpdate:
    """Run the job's own checks on a run."""
    with views_of([attempt.run]) as views:
        results = checking.results_of(views, attempt.job.checks)
    checking.enforce(attempt.job.checks, results)
    return ManifestUpdate(checks=results)


def _manifest_so_far(attempt: Attempt) -> Manifest:
    """Return the attempt's manifest, with the steps that it has taken and its tables so far."""
    run = attempt.run
    written = run.files().parts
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


def _final_manifest(attempt: Attempt) -> Manifest:
    """Return the manifest of an attempt that has taken all its steps."""
    run = attempt.run
    manifest = _manifest_so_far(attempt)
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
        summary=parquet.read_summary(run.pipeline.tables["summary"], summary),
    )
