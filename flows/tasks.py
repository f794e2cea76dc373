"""A Prefect task for each step of a run."""

from collections.abc import Callable, Sequence
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from gridlake.engine.attempts import RETRY_DELAYS, Attempt, is_io_fault
from gridlake.flows.executor import Executor, Value


class LocalWork:
    """Work that stays in this process.

    Prefect pickles a flow and its running tasks to send them along to Dask workers. Those never
    call this work, and could not be sent all that it holds.
    """

    def __init__(self, work: Callable[[], Any] | None = None) -> None:
        self.work = work

    def __call__(self) -> Any:
        assert self.work
        return self.work()

    def __reduce__(self) -> tuple[type["LocalWork"], tuple[()]]:
        return LocalWork, ()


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
def _call(work: Callable[[], Any]) -> Any:
    return work()


def named_task(name: str, about: str) -> Task[..., Any]:
    """A task that calls its parameter `work`: a function, whose contents Prefect does not walk."""
    return _call.with_options(name=name, task_run_name=lambda: f"{name}: {about}")


class TaskExecutor(Executor):
    """A task for each step. Bands and rounds stay inside it, so a long run floods nothing."""

    def step(
        self, name: str, input: str, work: Callable[[], Value], after: Sequence[object]
    ) -> Value:
        self.observer.progress(input, name, 0, 0)
        # Prefect knows which task gave each result, and draws an edge from that task.
        result: Value = named_task(name, input)(LocalWork(work), wait_for=list(after))
        return result

    def _batch_size(self, attempts: list[Attempt]) -> int:
        return 1  # so that every step of every input shows as a task of its own
