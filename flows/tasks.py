"""A Prefect task for each node of a run, and one each for a project's models and its export."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from gridlake.errors import GridlakeError
from gridlake.flows.summary import Logged
from gridlake.lake.store import Lake
from gridlake.project import exports, models
from gridlake.project.exports import Export
from gridlake.runner.executor import Executor, Value
from gridlake.runner.retries import RETRY_DELAYS, is_io_fault
from gridlake.runner.run import Run
from gridlake.terminal import counted

Errors = Mapping[str, GridlakeError]

# Not a task's parameter, because Prefect sends those of a parent task along to Dask workers.
_work: ContextVar[Callable[[], Any]] = ContextVar("work")


def _worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False, _sync=True)  # type: ignore[call-overload]
    return isinstance(error, BaseException) and is_io_fault(error)


@task(
    cache_policy=NO_CACHE,
    persist_result=False,
    retries=len(RETRY_DELAYS),
    retry_delay_seconds=list(RETRY_DELAYS),
    retry_condition_fn=_worth_retrying,
)
def _attempt(work: Callable[[], Any]) -> Any:
    return work()


def named_task(name: str, about: str) -> Task[..., Any]:
    """A task that calls its parameter `work`: a function, whose contents Prefect does not walk."""
    return _attempt.with_options(name=name, task_run_name=lambda: f"{name}: {about}")


def _do_work() -> Any:
    return _work.get()()


class TaskExecutor(Executor):
    """A task for each step. Bands and rounds stay inside it, so a long run floods nothing."""

    def call(
        self, run: Run[Any], name: str, work: Callable[[], Value], after: Sequence[object]
    ) -> Value:
        token = _work.set(work)
        try:
            # Prefect knows which task gave each result, and draws an edge from that task.
            result: Value = named_task(name, run.manifest.input)(_do_work, wait_for=list(after))
            return result
        finally:
            _work.reset(token)


def _reported(name: str, about: str, work: Callable[[], Errors], log: Logged) -> Errors:
    """Do work that gives its errors by name, as a task that fails if there are any."""
    errors: dict[str, GridlakeError] = {}

    def attempt() -> None:
        errors.update(work())
        for error in errors.values():
            log.say(f"error: {error}", logging.ERROR)
        if errors:
            raise next(iter(errors.values()))

    try:
        named_task(name, about)(attempt)
    except GridlakeError as error:
        if error not in errors.values():
            raise
    return errors


def update_models(lake: Lake, folder: str | Path, log: Logged) -> Errors:
    def publish() -> Errors:
        changes = models.publish(lake, Path(folder).expanduser())
        for name, what in changes.done.items():
            log.say(f"{name}: {what}")
        return changes.errors

    return _reported("models", f"{Path(folder).name}/", publish, log)


def update_export(lake: Lake, wanted: Export, memory: int | None, log: Logged) -> Errors:
    def export() -> Errors:
        done = exports.keep_current(lake, wanted, memory)
        if done.written:
            log.say(f"exported {counted(len(done.written), 'file')} to {wanted.to}")
        return done.errors

    return _reported("export", f"{Path(wanted.to).name}/", export, log)
