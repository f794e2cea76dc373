"""Running a pipeline's steps as Prefect tasks."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from gridlake.runner.run import Run
from gridlake.runner.steps import RETRY_DELAYS, Executor, Facts, Step, is_io_fault

# Not a task's parameter, because Prefect sends those of a parent task along to Dask workers.
_executor: ContextVar[Executor] = ContextVar("executor")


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


def _do(step: Step, run: Run[Any]) -> Facts | None:
    return step.work(run, _executor.get())


class TaskExecutor(Executor):
    """A task for each step. Bands and rounds stay inside it, so a long run floods nothing."""

    def call(self, run: Run[Any], step: Step) -> Facts | None:
        token = _executor.set(self)
        try:
            facts: Facts | None = named_task(step.name, run.input)(partial(_do, step, run))
            return facts
        finally:
            _executor.reset(token)
