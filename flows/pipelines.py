"""The flow of each pipeline. It runs a batch of inputs, with a task for each node of each."""

import logging
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

from prefect import Flow, flow, get_run_logger
from prefect.states import Completed, Failed

from gridlake.errors import GridlakeError
from gridlake.flows.cluster import on_cluster
from gridlake.flows.parameters import Inputs, with_parameters_of
from gridlake.flows.summary import Logged, first_error, publish_summary
from gridlake.flows.tasks import TaskExecutor, update_models
from gridlake.graph import files
from gridlake.lake.manifest import Manifest, digest
from gridlake.lake.store import Lake
from gridlake.pipelines import pipeline_named
from gridlake.runner.batch import run_batch
from gridlake.runner.executor import Executor
from gridlake.runner.observer import Observer, Observers
from gridlake.runner.pipeline import Pipeline
from gridlake.runner.request import JobInputs, Request
from gridlake.runner.run import Run
from gridlake.runner.stages import audit, load, publish, transform

caller: ContextVar[Observer | None] = ContextVar("caller", default=None)
"""The command that started the flow in this process, and wants its outcomes as they come."""


def pipeline_body(
    pipeline: Pipeline,
    inputs: Inputs,
    lake: str | Path | None,
    job: str | None,
    settings: dict[str, Any] | None,
    unattended: bool,
    models: str | Path | None,
    **options: Any,
) -> Any:
    """The body of every pipeline's flow."""

    def each_changed_input(run: Run[Any], tasks: Executor) -> Manifest:
        loaded = load(run, tasks)
        transformed = transform(run, tasks, loaded)  # a task for each node of the model graph
        audited = audit(run, tasks, transformed)
        return publish(run, tasks, audited)

    log = Logged(get_run_logger(), unattended)
    try:
        request = Request.of(pipeline, job, {**options, **(settings or {})})
        paths = [str(path) for path in (inputs if isinstance(inputs, list) else [inputs])]
        given, opened = JobInputs(request, paths), Lake.create(lake)
        with ExitStack() as stack:
            turn = opened.lock(f"job-{digest(pipeline.name, request.job)}", wait=False)
            if unattended and not stack.enter_context(turn):
                message = "the job's last run is still going"
                return Completed(name="Skipped", message=message, data=[])
            tasks = _executor(stack, request, opened, log)
            outcomes = run_batch(given, opened, tasks, each_changed_input)
        # A command sees to the models itself, once all of its jobs have run.
        model_error = None if caller.get() else update_models(opened, models, log)
    except GridlakeError as error:
        log.say(f"{job or pipeline.name}: error: {error}", logging.ERROR)
        return Failed(message=str(error), data=error)

    counts = publish_summary(request.job, outcomes, unattended)
    if failure := first_error(outcomes, unattended) or model_error:
        return Failed(message=f"{counts}. {failure}", data=failure)
    return outcomes


def _executor(stack: ExitStack, request: Request, lake: Lake, log: Logged) -> Executor:
    observer = Observers(log, caller.get() or Observer())
    if request.settings.dask:
        return stack.enter_context(on_cluster(request.settings, lake, observer))
    return TaskExecutor(observer)


@cache
def flow_of(name: str) -> Flow[..., Any]:
    pipeline = pipeline_named(name)
    function = with_parameters_of(pipeline, partial(pipeline_body, pipeline))
    # A deployment finds its flow again by these, through `__getattr__` below.
    function.__module__ = __name__
    function.__name__ = function.__qualname__ = f"{name}_flow"
    function.__doc__ = f"Run {name} on each new or changed input."
    return flow(name=f"gridlake-{name}", persist_result=False)(function)


def __getattr__(name: str) -> Flow[..., Any]:
    if name not in [f"{pipeline}_flow" for pipeline in files.pipelines()]:
        raise AttributeError(f"there is no flow {name!r}")
    return flow_of(name.removesuffix("_flow"))
