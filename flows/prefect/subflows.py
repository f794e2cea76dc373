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
    first_error,
    named_task,
    run_name,
    status_counts,
)
from gridlake.flows.project import ProjectResult
from gridlake.lake.store import Lake

_MOST_PATHS_SHOWN = 100  # Prefect takes 512 KiB of parameters

JobWork = Callable[[Executor], list[Outcome]]


def final_state(
    work: Callable[[], ProjectResult], log: FlowLog, name: str, raise_on_failure: bool = True
) -> Any:
    """Do a flow's work, and return what the flow should: the outcomes, or the state Failed."""
    try:
        result = work()
    except Exception as error:
        log.log("error", f"{name}: error: {error}")
        if not isinstance(error, GridlakeError):
            raise
        return Failed(message=str(error), data=error)
    failure = first_error(result.outcomes, log.unattended) if raise_on_failure else None
    if not failure and result.errors:
        failure = result.errors[0]
    if result.obstacle:
        log.log("note", result.obstacle)
        if not (failure or log.unattended):  # a tick answers only for its own jobs
            failure = GridlakeError(result.obstacle)
    if failure:
        counts = status_counts(result.outcomes, log.unattended)
        return Failed(message=f"{counts}. {failure}", data=failure)
    return result.outcomes


@dataclass
class AdHocFlow:
    """A flow that is made for one run of work that is at hand. Its parameters are only shown."""

    flow_name: str
    name: str  # of the job or the project
    parameters: dict[str, Any]
    state: State[Any] | None = None  # once it has run

    @classmethod
    def of_job(cls, job: Job, lake: Path) -> "AdHocFlow":
        """Return the flow of a job, with the name and the parameters of its pipeline's flow."""
        shown = parameters_of(job, lake) | {"inputs": list(job.paths[:_MOST_PATHS_SHOWN])}
        return cls(f"gridlake-{job.pipeline.name}", job.name, shown)

    def run(
        self,
        work: Callable[[FlowLog], ProjectResult],
        caller: Observer,
        unattended: bool = False,
        after: list[Any] | None = None,
    ) -> ProjectResult:
        """Do some work as a flow run, which waits for the states in `after`.

        It returns the result even if the flow run fails by it, and raises what stops the work.
        """
        results: list[ProjectResult] = []

        def work_and_keep_result(log: FlowLog) -> ProjectResult:
            results.append(work(log))
            return results[0]

        def body() -> Any:
            log = FlowLog(caller, unattended)
            return final_state(lambda: work_and_keep_result(log), log, self.name)

        signature = Signature([Parameter(key, Parameter.KEYWORD_ONLY) for key in self.parameters])
        local = LocalWork(body)
        function = with_signature(signature, lambda **shown: local())
        flow = Flow(
            function,
            name=self.flow_name,
            flow_run_name=partial(run_name, self.name),
            validate_parameters=False,
            persist_result=False,
        )
        self.state = flow(**self.parameters, wait_for=after, return_state=True)
        if not results:
            self.state.result()  # raises what has stopped it
        return results[0]


def _with_tasks(job: Job, lake: Lake, work: JobWork, log: FlowLog) -> list[Outcome]:
    """Do a job's work with a task for each step, and on Dask if its settings ask for that."""
    if not job.settings.dask:
        return work(TaskExecutor(log))
    with connected(job.settings, lake) as cluster:
        return work(DaskExecutor(log, cluster=cluster))


@dataclass
class FlowExecutor(Executor):
    """Makes a subflow of each job, and a task of each stage that comes after the jobs."""

    observer: FlowLog
    inline_job: str | None = None  # that of a pipeline's flow, which needs no subflow
    _after: list[Any] = field(default_factory=list)  # so that the UI draws the order

    def job(self, job: Job, lake: Lake, work: JobWork) -> list[Outcome]:
        """Run a job as a subflow, or in the current flow if it is the `inline_job`."""
        if job.name == self.inline_job:
            return _with_tasks(job, lake, work, self.observer)
        subflow = AdHocFlow.of_job(job, lake.root)
        result = subflow.run(
            lambda log: ProjectResult(_with_tasks(job, lake, work, log)),
            caller=self.observer.caller,
            unattended=self.observer.unattended,
            after=self._after,
        )
        self._after = [allow_failure(subflow.state)]
        return result.outcomes

    def stage(self, name: str, about: str, work: Callable[[], Stage]) -> Stage:
        """Do a stage as a task, and return its result. The task fails if that has errors."""
        results: list[Stage] = []

        def failing_on_errors() -> None:
            results.append(Executor.stage(self, name, about, work))
            errors = list(results[0].errors.values())
            if errors:
                raise errors[0]

        state = named_task(name, about)(failing_on_errors, wait_for=self._after, return_state=True)
        if not results:
            state.result()  # raises what has stopped it
        self._after = [allow_failure(state)]
        return results[0]
