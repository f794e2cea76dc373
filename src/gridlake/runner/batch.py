"""A job's inputs, each taken from fingerprint to published run or recorded failure."""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import duckdb

from gridlake import inputs, machine, sql
from gridlake.errors import GridlakeError, InputBusyError, InputError, LakeError, NoInputError
from gridlake.inputs import Input
from gridlake.lake import catalog, parquet
from gridlake.lake.manifest import Manifest, digest, new_run_id, now
from gridlake.lake.store import Lake
from gridlake.readers.source import Source
from gridlake.results import Failure, Outcome, Result
from gridlake.runner.queries import AUDIT
from gridlake.runner.request import Request
from gridlake.runner.run import Run
from gridlake.runner.steps import (
    Executor,
    Facts,
    Pipeline,
    Step,
    is_io_fault,
    with_retries,
)
from gridlake.threads import in_threads, interruptible

log = logging.getLogger("gridlake")

_SMALL_FILE = 1 << 20
_OVERHEAD = 450_000_000  # the interpreter, its libraries and a reader's buffers
_REFRESH_SECONDS = 10
_MEMORY_HINT = "raise --memory, or leave out --engine sql and --audit, which work on whole tables"


def _load(pipeline: Pipeline, run: Run[Any], executor: Executor) -> Facts:
    try:
        facts = pipeline.load(run)
    except Exception:
        run.source.confirm()  # a file that is being written is not a bad file
        raise
    run.source.confirm()
    return facts


def _explained(error: Exception, name: str) -> GridlakeError:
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
        return GridlakeError(f"{name}: out of memory ({detail}); {_MEMORY_HINT}")
    log.error("%s failed in an unforeseen way", name, exc_info=error)
    return GridlakeError(f"{name}: a fault in gridlake: {type(error).__name__}: {detail}")


class _Batch:
    def __init__(self, request: Request, lake: Lake, workspace: Path, executor: Executor) -> None:
        self.request = request
        self.pipeline = request.pipeline
        self.settings = request.settings
        self.lake = lake
        self.workspace = workspace
        self.executor = executor
        self.history = lake.history(self.pipeline.name)
        allowed = self.settings.memory or machine.available_memory() // 2
        self.memory = max(allowed - _OVERHEAD, allowed // 4)

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        folder = self.workspace / os.urandom(8).hex()
        try:
            (folder / "draft").mkdir(parents=True)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _result(self, run: Manifest, status: Literal["ok", "unchanged"]) -> Result[Any]:
        summary = self.pipeline.summary(**run.summary)
        path, notes = self.lake.folder(run), tuple(run.notes)
        return Result(run.input, run.pipeline, run.job, run.run_id, status, path, summary, notes)

    def _compute(self, record: Manifest, source: Source, lanes: int) -> Manifest:
        pipeline = self.pipeline
        with self._folder() as folder:
            run = Run(
                run_id=record.run_id,
                pipeline=pipeline.name,
                job=record.job,
                input=record.input,
                source=source,
                options=self.request.options,
                parameters=self.request.parameters,
                settings=self.settings,
                folder=folder,
                memory=self.memory // min(lanes, machine.cores()),
                threads=max(1, machine.cores() // lanes),
            )
            load = Step("load", partial(_load, pipeline))
            steps = (load, *pipeline.steps[self.settings.engine], AUDIT)
            facts = self.executor.perform(run, steps, alone=lanes == 1)
            publish = Step("publish", partial(self._publish, replace(record, **facts)))
            return replace(record, **self.executor.call(run, publish) or {})

    def _publish(self, record: Manifest, run: Run[Any], executor: Executor) -> Facts:
        if run.draft.exists():
            stored = [table.name for table in sql.tables(run.pipeline).values() if table.stored]
            tables = {
                name: {os.path.basename(part): os.path.getsize(part) for part in run.parts(name)}
                for name in stored
            }
            stamp = [column.name for column in sql.STAMP]
            summary = parquet.scan(run.parts("summary")).drop(stamp).collect().row(0, named=True)
            record = replace(record, tables=tables, summary=summary, finished_at=now())
        else:  # an earlier try got as far as the rename
            record = self.lake.find(record.run_id)
        self.lake.publish(run.draft, record)
        return vars(record)

    def _failure(self, record: Manifest, error: GridlakeError, earlier: list[str]) -> Failure:
        """Record a failure, unless the last record of this input is of the same one."""
        kept = None
        if not isinstance(error, InputBusyError):
            record = replace(record, status="failed", error=str(error), finished_at=now())
            with suppress(OSError):  # the disk may be what failed
                last = self.lake.manifest(record.pipeline, earlier[0]) if earlier else None
                if last is None or last.error != record.error or not last.same_request(record):
                    with self._folder() as folder:
                        self.lake.publish(folder / "draft", last := record)
                kept = last
        run_id, path = (kept.run_id, self.lake.folder(kept)) if kept else (None, None)
        return Failure(record.input, record.pipeline, record.job, run_id, path, error)

    def process(self, item: Input, lanes: int) -> Outcome:
        job, name, settings = self.request.job, self.pipeline.name, self.settings
        if item.problem:
            return Failure(
                item.name, name, job, None, None, NoInputError(item.problem, file=item.name)
            )
        earlier = self.history.get(digest(job, item.name), [])
        record = Manifest(
            run_id=new_run_id(job, item.name, next(iter(earlier), None)),
            pipeline=name,
            job=job,
            input=item.name,
            parameters=self.request.parameters,
            engine=settings.engine,
            started_at=now(),
        )
        current = self.lake.latest_good(name, earlier)
        try:
            source = with_retries(
                partial(Source.inspect, item.path, settings.settle, settings.force)
            )
            record = replace(
                record, content_hash=source.content_hash, sidecar_hash=source.sidecar_hash
            )
            again = settings.force or (current and settings.audit and not current.audited)
            if current and current.same_request(record) and not again:
                return self._result(current, "unchanged")
            return self._result(self._compute(record, source, lanes), "ok")
        except Exception as error:
            return self._failure(record, _explained(error, item.name), earlier)

    def outcomes(self, items: list[Input]) -> Iterator[Outcome]:
        """Small inputs go several at a time; a large one has the machine to itself."""
        for small, group in groupby(items, _is_small):
            some = list(group)
            lanes = min(self.executor.lanes(), len(some)) if small else 1
            yield from in_threads(partial(self.process, lanes=lanes), some, lanes)


def _is_small(item: Input) -> bool:
    try:
        return item.path.stat().st_size < _SMALL_FILE
    except OSError:
        return True


def run_batch(
    request: Request, paths: Sequence[str], lake: Lake, executor: Executor
) -> list[Outcome]:
    """Run every input, whatever becomes of the others, and bring the catalog up to date."""

    def work(workspace: Path) -> list[Outcome]:
        items = inputs.expand(paths, lake, workspace)
        executor.observer.found(len(items))
        outcomes = []
        due = time.monotonic() + _REFRESH_SECONDS
        for outcome in _Batch(request, lake, workspace, executor).outcomes(items):
            outcomes.append(outcome)
            executor.observer.finished(outcome)
            if (started := time.monotonic()) > due and len(outcomes) < len(items):
                with suppress(LakeError):  # the last refresh reports it
                    catalog.refresh(lake)
                due = time.monotonic() + max(_REFRESH_SECONDS, 50 * (time.monotonic() - started))
        catalog.refresh(lake)
        return outcomes

    with lake.workspace() as workspace:
        return interruptible(partial(work, workspace))
