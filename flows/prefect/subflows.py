"""A project's run within a Prefect flow: each job is a subflow, and each later stage a task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from prefect import Flow, allow_failure
from prefect.client.schemas.objects import State
from prefect.states import Failed

from gridlake.base.errors import GridlakeError
from gridlake.engine.job import Job, Observer
from gridlake.engine.results import Outcome
from gridlake.flows.executor import Executor, Stage
from gridlake.flows.prefect.cluster import DaskExecutor, connected
from gridlake.flows.prefect.parameters import parameters_of, with_signature
from gridlake.flows.prefect.tasks import (
    FlowLog,
    LocalWork,
    TaskExecutor,
    counts,
    first_error,
    named_task,
    run_name,
)
from gridlake.flows.project import ProjectResult
from gridlake.lake.store import Lake

_MOST_PATHS_SHOWN = 100  # Prefect takes 512 KiB of parameters

JobWork = Callable[[Executor], list[Outcome]]


def final_state(
    work: Callable[[], ProjectResult], log: FlowLog, name: str, raise_on_failure: bool = True
) -> Any:
    """Do a flow's work. Gives what the flow returns: the outcomes, or the state Failed."""
    try:
        result = work()
    except Exception as error:
        log.log("error", f"{name}: error: {error}")
        if not isinstance(error, GridlakeError):
            raise
        return Failed(message=str(error), data=error)
    of_an_input = first_error(result.outcomes, log.unattended) if raise_on_failure else None
    failure = of_an_input or next(iter(result.errors), None)
    if result.obstacle:
        log.log("note", result.obstacle)
        if not (failure or log.unattended):  # a tick answers only for its own jobs
            failure = GridlakeError(result.obstacle)
    if failure:
        return Failed(message=f"{counts(result.outcomes, log.unattended)}. {failure}", data=failure)
    return result.outcomes


@dataclass
class FlowRun:
    """Work that is at hand already, as a flow run. Its parameters are only there to be shown."""

    flow: str
    name: str  # of the job or the project
    parameters: dict[str, Any]
    state: State[Any] | None = None

    @classmethod
    def of_job(cls, job: Job, lake: Path) -> "FlowRun":
        shown = parameters_of(job, lake) | {"inputs": list(job.paths[:_MOST_PATHS_SHOWN])}
        return cls(f"gridlake-{job.pipeline.name}", job.name, shown)

    def run(
        self,
        work: Callable[[FlowLog], ProjectResult],
        caller: Observer,
        unattended: bool = False,
        after: list[Any] | None = None,
    ) -> ProjectResult:
        """Gives the result even if the flow run fails by it, and raises what stops the work."""
        results: list[ProjectResult] = []

        def kept(log: FlowLog) -> ProjectResult:
            results.append(work(log))
            return results[0]

        def body() -> Any:
            log = FlowLog(caller, unattended)
            return final_state(lambda: kept(log), log, self.name)

        signature = Signature([Parameter(key, Parameter.KEYWORD_ONLY) for key in self.parameters])
        local = LocalWork(body)
        function = with_signature(signature, lambda **shown: local())
        flow = Flow(
            function,
            name=self.flow,
            flow_run_name=partial(run_name, self.name),
            validate_parameters=False,
            persist_result=False,
        )
        self.state = flow(**self.parameters, wait_for=after, return_state=True)
        if not results:
            self.state.result()
        return results[0]


def _with_tasks(job: Job, lake: Lake, work: JobWork, log: FlowLog) -> list[Outcome]:
    if not job.settings.dask:
        return work(TaskExecutor(log))
    with connected(job.settings, lake) as cluster:
        return work(DaskExecutor(log, cluster=cluster))


@dataclass
class FlowExecutor(Executor):
    observer: FlowLog
    own_job: str | None = None  # that of a pipeline's flow, which needs no subflow
    _after: list[Any] = field(default_factory=list)  # so that the UI draws the order

    def job(self, job: Job, lake: Lake, work: JobWork) -> list[Outcome]:
        if job.name == self.own_job:
            return _with_tasks(job, lake, work, self.observer)
        subflow = FlowRun.of_job(job, lake.root)
        result = subflow.run(
            lambda log: ProjectResult(_with_tasks(job, lake, work, log)),
            self.observer.caller,
            self.observer.unattended,
            self._after,
        )
        self._after = [allow_failure(subflow.state)]
        return result.outcomes

    def stage(self, name: str, about: str, work: Callable[[], Stage]) -> Stage:
        results: list[Stage] = []

        def failing_on_errors() -> None:
            results.append(Executor.stage(self, name, about, work))
            for error in results[0].errors.values():
                raise error

        state = named_task(name, about)(failing_on_errors, wait_for=self._after, return_state=True)
        if not results:
            state.result()  # raises what has stopped it
        self._after = [allow_failure(state)]
        return results[0]
