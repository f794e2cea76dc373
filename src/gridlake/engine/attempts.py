"""Deciding whether an input has to run, and recording how the attempt on it ends.

An *attempt* is one try at one input of a job. It leaves a *run* in the lake, good or failed, whose
*manifest* says what was read and with which options. The input's latest good run is its *current*
one. If that is all that the job asks for, the input is *unchanged* and does not run.

`Attempts.begin` comes before an input's steps, which `flows/batch.py` takes, and `Attempts.end`
after them.
"""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import duckdb
import polars as pl

from gridlake.base import machine
from gridlake.base.connection import borrowed
from gridlake.base.errors import GridlakeError, InputBusyError, InputError, LakeError, NoInputError
from gridlake.base.threads import checkpoint
from gridlake.engine import checking
from gridlake.engine.checking import CheckResults
from gridlake.engine.inputs import Input
from gridlake.engine.job import Job
from gridlake.engine.plan import tables_written_by
from gridlake.engine.querying import views_in
from gridlake.engine.results import Failure, Outcome, Result
from gridlake.engine.run import Run
from gridlake.engine.source import Source
from gridlake.lake import verify
from gridlake.lake.history import FullInputState, History, InputHistory, note_current
from gridlake.lake.records import Manifest, Timestamp, new_run_id, now, start_of_run
from gridlake.spec import lineage
from gridlake.spec.options import Settings

CORRECTED = "this release corrects results of its pipeline"
log = logging.getLogger("gridlake")

Value = TypeVar("Value")

RETRY_DELAYS = (0.5, 2.0)  # seconds


def new_attempt(job: Job, input: str, after: Timestamp) -> Manifest:
    """Return the first form of an attempt's manifest, with a run id that sorts `after` a time."""
    return Manifest(
        run_id=new_run_id(job.name, input, after),
        pipeline=job.pipeline.name,
        job=job.name,
        input=input,
        parameters=job.parameters,
        definition=job.pipeline.fingerprint,
        is_builtin=job.pipeline.is_builtin,
        revision=job.pipeline.revision,
        engine=job.settings.engine,
        started_at=now(),
    )


def _from_and_to(job: Job, option: str, before: object) -> str:
    """Spell an option's old and new values, unless they are long or stand for a file's contents."""
    words = f" from {before!r} to {job.parameters[option]!r}"
    return words if len(words) < 100 and option not in job.pipeline.inputs else ""


def _changed_options(job: Job, earlier: Manifest) -> str | None:
    """Say which options have changed since an earlier run, or return None if none has."""
    changed = [
        f"{name} has changed{_from_and_to(job, name, value)}"
        for name, value in job.changes_since(earlier.parameters).items()
    ]
    return ", and ".join(changed) or None


def _difference(job: Job, attempt: Manifest, earlier: Manifest) -> str | None:
    """Say how an attempt differs from an earlier run in what decides the result, if it does."""
    if attempt.content_hash != earlier.content_hash:
        return "its content has changed"
    if attempt.sidecar_hash != earlier.sidecar_hash:
        return "its side files have changed"
    return _change_of_job(job, earlier)


def _change_of_job(job: Job, earlier: Manifest) -> str | None:
    """Say how a job's pipeline or options have changed since an earlier run, if they have."""
    if earlier.revision < job.pipeline.revision:
        return CORRECTED
    definition, earlier_definition = job.pipeline.definition, earlier.saved_definition
    if definition == earlier_definition:
        return _changed_options(job, earlier)
    # What stands before a hyphen is the digest of the pipeline's own files.
    if definition.partition("-")[0] == earlier_definition.partition("-")[0]:
        return "a pipeline that it calls has changed"
    return "its pipeline has changed"


def repeated_failure(job: Job, attempt: Manifest, state: FullInputState | None) -> Manifest | None:
    """Return the run by which an input is failing, if it had the attempt's content and options."""
    last = state.last_failure if state else None
    return last if last and not _difference(job, attempt, last) else None


def _reason_to_run(job: Job, attempt: Manifest, current: Manifest | None) -> str | None:
    """Say why an input has to run, or return None if its current run is all that the job needs."""
    settings = job.settings
    if current is None:
        return "it has no current run"
    if changed := _difference(job, attempt, current):
        return changed
    summary_columns = job.pipeline.tables["summary"].own_columns
    if any(column.name not in current.summary for column in summary_columns):
        return "its run has a shorter summary than the pipeline now gives"
    if job.pipeline.is_volatile(thorough=settings.audit):
        return "its pipeline asks for the time or for chance"
    if settings.force:
        return "force is set"
    if job.debug:
        return "debug is set"
    if settings.audit and not current.audited:
        return "its run has not had the thorough audits"
    if lacking := job.requested_tables - current.tables.keys():
        return f"its run has not stored {', '.join(sorted(lacking))}"
    return None


@dataclass(frozen=True)
class Refused:
    """The decision that an input cannot run, because it is bad or cannot be read."""

    error: Exception
    manifest: Manifest | None  # None for what is no input and leaves no record, as an empty folder


@dataclass(frozen=True)
class Unchanged:
    """The decision that an input's current run is all that its job asks for."""

    manifest: Manifest  # of this attempt
    state: FullInputState
    current: Manifest


@dataclass(frozen=True)
class MustRun:
    """The decision that an input has to run."""

    manifest: Manifest  # of this attempt
    state: FullInputState | None  # None if the lake does not know the input
    source: Source
    reason: str


def decide(
    job: Job, history: InputHistory, item: Input, fingerprint: Callable[[Input], Source]
) -> Refused | Unchanged | MustRun:
    """Decide what an input needs, for a real run and for a dry run alike.

    `fingerprint` hashes the input's files. It is the caller's, since only a real run waits for a
    file to settle and tries again after a fault.
    """
    if item.problem:
        return Refused(NoInputError(item.problem, file=item.name), manifest=None)
    if item.error and type(item.error) is not InputError:  # a model or a listing has failed
        return Refused(item.error, manifest=None)
    manifest = new_attempt(job, item.name, history.last_timestamp)
    if item.error:
        return Refused(item.error, manifest)
    state = history.state()
    current = state.current if state else None
    try:
        source = fingerprint(item)
        manifest = replace(
            manifest, content_hash=source.content_hash, sidecar_hash=source.sidecar_hash
        )
        reason = _reason_to_run(job, manifest, current)
    except Exception as error:
        return Refused(error, manifest)
    if reason:
        return MustRun(manifest, state, source, reason)
    assert state and current
    return Unchanged(manifest, state, current)


def is_io_fault(error: BaseException) -> bool:
    """Return whether an error comes from reading or writing, so that another try may succeed."""
    if isinstance(error, pl.exceptions.ComputeError):  # how polars reports a failed write
        return "os error" in str(error)
    return isinstance(error, OSError | duckdb.IOException)


def with_retries(work: Callable[[], Value]) -> Value:
    """Call `work` and return its result. After an I/O fault, wait and try again, twice at most."""
    for delay in RETRY_DELAYS:
        try:
            return work()
        except Exception as error:
            if not is_io_fault(error):
                raise
        checkpoint(pause=delay)
    return work()


def as_gridlake_error(
    error: Exception, name: str, settings: Settings | None = None
) -> GridlakeError:
    """Turn any error into one for the user, which names the input `name`.

    With `settings`, the advice on running out of memory fits the flags that were given.
    """
    if isinstance(error, InputError):
        error.file = error.file or name
        return error
    if isinstance(error, GridlakeError):
        return type(error)(f"{name}: {error}")
    detail = str(error).partition("\n")[0]
    if is_io_fault(error):
        return LakeError(f"{name}: reading or writing failed: {detail}")
    if isinstance(error, OverflowError | duckdb.OutOfRangeException | duckdb.ConversionException):
        return InputError(f"overflow: a result does not fit a 64-bit integer ({detail})", file=name)
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException):
        hint = "raise --memory"
        if settings and (settings.engine == "sql" or settings.audit):
            hint += ", or leave out --engine sql and --audit, which work on whole tables"
        return GridlakeError(f"{name}: out of memory ({detail}); {hint}")
    log.error("%s failed in an unforeseen way", name, exc_info=error)
    return GridlakeError(f"{name}: a fault in gridlake: {type(error).__name__}: {detail}")


class StepResult:
    """What a step returned, and how long it took.

    It is not a dataclass, because Prefect would walk through all that its values hold.
    """

    def __init__(self, returned: object, seconds: float) -> None:
        self.values = returned if type(returned) is tuple else (returned,)
        self.seconds = round(seconds, 4)


StepResults = dict[str, StepResult]


@dataclass
class Attempt:
    """An input that has to run, and how far it has come."""

    job: Job
    source: Source
    manifest: Manifest  # as far as it is known before the first step
    run: Run
    changed_options: str | None = None  # in words, since the run that it replaces
    steps: StepResults = field(default_factory=dict)
    place: str = ""  # the file that it is at work on, and any round of a loop
    finished: Manifest | None = None  # the whole manifest, once all its steps are taken
    error: GridlakeError | None = None
    failed_step: dict[str, float] = field(default_factory=dict)  # {its name: its seconds}
    debug_lines: list[str] = field(default_factory=list)


class Attempts:
    """Begins and ends the attempts of one job."""

    def __init__(self, job: Job, history: History, workspace: Path) -> None:
        # Without its paths, because every batch that is sent elsewhere carries the job.
        self.job = replace(job, paths=())
        self.history = history
        self.lake = history.lake
        self.workspace = workspace
        self.memory = machine.memory_for_data(job.settings.memory)
        self.corrected = 0  # how many inputs run again for a release's correction
        self.behind: list[str] = []  # inputs that could not be read, and whose job has changed
        # Current runs to note in the ledger, each with when its input recovered, if it has.
        self._ledger_notes: list[tuple[Manifest, Timestamp | None]] = []

    def begin(self, item: Input) -> Outcome | Attempt:
        """Return an `Attempt` for an input that has to run, and the outcome of any other."""
        decision = decide(self.job, self._history_of(item.name), item, self._fingerprint)
        if isinstance(decision, Refused):
            return self._refusal(item, decision)
        try:
            if isinstance(decision, MustRun):
                return self._attempt(item, decision)
            current = decision.current
            result = self._result(current, "unchanged", self._check_results(current))
        except Exception as error:
            return self._failure(decision.manifest, as_gridlake_error(error, item.name))
        has_recovered = decision.state.state != "ok" and not item.kept
        if has_recovered:
            self._ledger_notes.append((current, start_of_run(decision.manifest.run_id)))
        elif self._supersedes(current):
            self._ledger_notes.append((current, None))
        return result

    def end(self, attempt: Attempt) -> Outcome:
        """Clean up after an attempt that has been published or has failed, and give its outcome."""
        if attempt.manifest.tables:  # it has failed, and `--debug` keeps its tables
            attempt.run.draft.rename(self._draft_of_failure(attempt.manifest))
        shutil.rmtree(attempt.run.folder, ignore_errors=True)
        if attempt.error:
            return self._failure(attempt.manifest, attempt.error)
        assert attempt.finished
        if self._supersedes(attempt.finished):
            self._ledger_notes.append((attempt.finished, None))
        result = self._result(attempt.finished, "ok", attempt.finished.checks)
        if changed := attempt.changed_options:
            note = f"it replaces the last run, and {changed}; to keep both, give each its own job"
            return replace(result, notes=(*result.notes, note))
        return result

    def record_changes(self) -> None:
        """Record the inputs that have recovered, and the runs that supersede others."""
        if self._ledger_notes:
            with self.lake.editing_ledger() as ledger:
                while self._ledger_notes:
                    run, recovered_at = self._ledger_notes.pop()
                    note_current(ledger, run, recovered_at)

    def _history_of(self, input: str) -> InputHistory:
        return self.history.of(self.job.pipeline.name, self.job.name, input)

    def _fingerprint(self, item: Input) -> Source:
        return with_retries(partial(item.source, self.job, self.lake, self.job.settings.settle))

    def _refusal(self, item: Input, refused: Refused) -> Failure:
        """Return the outcome of a refused input, and record it if it has a manifest."""
        if refused.manifest:
            return self._failure(refused.manifest, as_gridlake_error(refused.error, item.name))
        assert isinstance(refused.error, GridlakeError)
        return Failure(item.name, self.job.pipeline.name, self.job.name, None, None, refused.error)

    def _attempt(self, item: Input, decision: MustRun) -> Attempt:
        if decision.reason == CORRECTED:
            self.corrected += 1
        manifest = decision.manifest
        manifest.files = self._files_read(item, decision.source)
        current = decision.state.current if decision.state else None
        changed = _changed_options(self.job, current) if current else None
        return Attempt(self.job, decision.source, manifest, self._new_run(manifest), changed)

    def _files_read(self, item: Input, source: Source) -> list[str]:
        """Return the names of all files that a run reads: the input's, and then the options'.

        An input that has no local file stands first under its own name.
        """
        if item.kept:
            input_files = item.kept.files[:1] or [item.name]
        elif item.in_bucket or source.path.is_relative_to(self.lake.root):
            input_files = [item.name]
        else:
            paths = (source.path, *source.sidecars)
            input_files = [self.lake.input_name(path.resolve()) for path in paths]
        return [*input_files, *map(self.lake.input_name, self.job.files)]

    def _new_folder(self) -> Path:
        """Return an unused path in the workspace, which is deleted when the job ends."""
        return self.workspace / os.urandom(8).hex()

    def _new_run(self, manifest: Manifest) -> Run:
        return Run(
            pipeline=self.job.pipeline,
            stamp=manifest.stamp,
            folder=self._new_folder(),
            memory=self.memory,
            threads=machine.cores(),
            stores=tables_written_by(self.job.plan),
            settings=self.job.settings,
            debug=self.job.debug,
        )

    def _supersedes(self, run: Manifest) -> bool:
        """Whether there are older runs, and the ledger does not yet say that this is the latest."""
        history = self._history_of(run.input)
        has_older = bool(history.run_ids) and history.run_ids[-1] < run.run_id
        return has_older and history.entry.latest_run != run.run_id

    def _check_results(self, run: Manifest) -> CheckResults:
        """Return the results of the job's checks on a published run, running any that are new."""
        results = checking.kept_results(self.lake, run) if self.job.checks else {}
        if new_checks := checking.without_results(self.job.checks, results):
            tables = self.job.pipeline.by_full_name
            read = [tables[name] for check in new_checks for name in check.reads]
            verify.require_undamaged(self.lake, [run], {}, lineage.upstream(tables, read))
            with borrowed(self.workspace, self.memory) as connection:
                views = views_in(connection, self.job.pipeline, [self.lake.files(run)], alone=True)
                results |= checking.results_of(views, new_checks)
            checking.keep_results(self.lake, run, results, self.workspace)
        return results

    def _result(
        self, run: Manifest, status: Literal["ok", "unchanged"], results: CheckResults
    ) -> Result[Any]:
        """Return the outcome of a good run. Raises CheckError if it has failed a check."""
        notes = (*run.notes, *checking.enforce(self.job.checks, results))
        columns = self.job.pipeline.tables["summary"].own_columns
        figures = {column.name: run.summary[column.name] for column in columns}
        summary = self.job.loader.summary(**figures)
        path = self.lake.folder(run)
        return Result(run.input, run.pipeline, run.job, run.run_id, status, path, summary, notes)

    def _draft_of_failure(self, failed: Manifest) -> Path:
        return self.workspace / failed.run_id

    def _record_failure(self, failed: Manifest) -> Manifest:
        """Publish a failed run and return it, or return the last if that failed in the same way."""
        last = repeated_failure(self.job, failed, self._history_of(failed.input).state())
        if last and last.error == failed.error and not failed.tables:
            return last
        draft = self._draft_of_failure(failed)
        draft.mkdir(exist_ok=True)
        self.lake.publish(draft, failed)
        return failed

    def _failure(self, attempt: Manifest, error: GridlakeError) -> Failure:
        """Record a failed attempt and return its outcome. A file still arriving leaves no run."""
        run_id, path = None, None
        if isinstance(error, InputBusyError):
            state = self._history_of(attempt.input).state()
            if state and state.current and _change_of_job(self.job, state.current):
                self.behind.append(attempt.input)
        else:
            failed = replace(attempt, status="failed", error=str(error), finished_at=now())
            with suppress(OSError):  # the disk may be what failed
                record = self._record_failure(failed)
                run_id, path = record.run_id, self.lake.folder(record)
        return Failure(attempt.input, attempt.pipeline, attempt.job, run_id, path, error)
