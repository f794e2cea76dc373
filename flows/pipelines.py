"""The flow of each pipeline. It runs a batch of inputs, with a task for each node of each."""

import atexit
import gc
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

from prefect import Flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Completed, Failed

from gridlake.errors import GridlakeError
from gridlake.flows.cluster import on_cluster
from gridlake.flows.parameters import Inputs, with_parameters_of
from gridlake.flows.summary import Logged, first_error, publish_summary
from gridlake.flows.tasks import Errors, TaskExecutor, update_export, update_models
from gridlake.graph import files
from gridlake.lake.location import locate
from gridlake.lake.manifest import Manifest, digest
from gridlake.lake.store import Lake
from gridlake.pipelines import pipeline_named
from gridlake.project import alerts
from gridlake.project.alerts import Troubles
from gridlake.project.config import export_section
from gridlake.project.models import follow_runs
from gridlake.runner.batch import run_batch
from gridlake.runner.executor import Executor
from gridlake.runner.groups import one_by_one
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
    export: dict[str, Any] | None,
    raise_on_failure: bool,
    **options: Any,
) -> Any:
    """The body of every pipeline's flow."""

    def each_changed_input(run: Run[Any], tasks: Executor) -> Manifest:
        loaded = load(run, tasks)
        transformed = transform(run, tasks, loaded)  # a task for each node of the model graph
        audited = audit(run, tasks, transformed)
        return publish(run, tasks, audited)

    if unattended:  # a tick has its own process, which need not look for garbage as it ends
        atexit.register(gc.freeze)
    log, name = Logged(get_run_logger(), unattended), job or pipeline.name
    errors: dict[str, Errors] = {}
    try:
        request = Request.of(pipeline, job, {**options, **(settings or {})})
        paths = [inputs] if isinstance(inputs, str | Path) else inputs
        given, opened = JobInputs(request, list(map(str, paths))), Lake.create(lake)
        wanted = None if export is None else export_section(export)
        with ExitStack() as stack:
            turn = opened.lock(f"job-{digest(pipeline.name, name)}", wait=False)
            if unattended and not stack.enter_context(turn):
                message = "the job's last run is still going"
                return Completed(name="Skipped", message=message, data=[])
            tasks = _executor(stack, request, opened, log)
            outcomes = run_batch(given, opened, tasks, partial(one_by_one, each_changed_input))
        if models is not None:
            errors["models"] = update_models(opened, models, log)
        elif not caller.get():  # a command sees to that itself, once all of its jobs have run
            follow_runs(opened)
        if wanted:
            errors["export"] = update_export(opened, wanted, request.settings.memory, log)
    except Exception as error:
        log.say(f"{name}: error: {error}", logging.ERROR)
        _alert(lake, alerts.of_stopped_job(name, error), log)
        if not isinstance(error, GridlakeError):
            raise
        return Failed(message=str(error), data=error)

    troubles = {subject: alerts.of_errors(each) for subject, each in errors.items()}
    _alert(lake, alerts.of_job(name, outcomes) | troubles, log)
    counts = publish_summary(name, outcomes, unattended)
    failures = [first_error(outcomes, unattended) if raise_on_failure else None]
    failures += [error for each in errors.values() for error in each.values()]
    if failure := next(filter(None, failures), None):
        return Failed(message=f"{counts}. {failure}", data=failure)
    return outcomes


def _alert(lake: str | Path | None, troubles: dict[str, Troubles], log: Logged) -> None:
    if not caller.get() and (urls := alerts.from_environment()):
        for warning in alerts.update(locate(lake), urls, troubles):
            log.note(warning)


def _alert_of_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """For a run whose process was killed. Prefect also calls this in a run that `serve` stops."""
    if "PREFECT__FLOW_RUN_ID" not in os.environ and (urls := alerts.from_environment()):
        job = flow_run.parameters.get("job") or flow.name.removeprefix("gridlake-")
        troubles = alerts.of_stopped_job(job, state.message)
        alerts.update(locate(flow_run.parameters.get("lake")), urls, troubles)


def _executor(stack: ExitStack, request: Request, lake: Lake, log: Logged) -> Executor:
    observer = Observers(log, caller.get() or Observer())
    if request.settings.dask:
        return stack.enter_context(on_cluster(request.settings, lake, observer))
    return TaskExecutor(observer)


class _PipelineFlow(Flow[..., Any]):
    """Takes a generator of paths too. Prefect would use one up as it records the parameters."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        def listed(value: object) -> object:
            return list(value) if isinstance(value, Iterator) else value

        keywords = {name: listed(value) for name, value in keywords.items()}
        return super().__call__(*map(listed, arguments), **keywords)

    def with_options(self, **options: Any) -> Flow[..., Any]:
        changed = super().with_options(**options)
        changed.__class__ = _PipelineFlow
        return changed


@cache
def flow_of(name: str) -> Flow[..., Any]:
    pipeline = pipeline_named(name)
    function = with_parameters_of(pipeline, partial(pipeline_body, pipeline))
    # A deployment finds its flow again by these, through `__getattr__` below.
    function.__module__ = __name__
    function.__name__ = function.__qualname__ = f"{name}_flow"
    function.__doc__ = f"Run {name} on each new or changed input."
    return _PipelineFlow(
        function, name=f"gridlake-{name}", persist_result=False, on_crashed=[_alert_of_crash]
    )


def __getattr__(name: str) -> Flow[..., Any]:
    if name not in [f"{pipeline}_flow" for pipeline in files.pipelines()]:
        raise AttributeError(f"there is no flow {name!r}")
    return flow_of(name.removesuffix("_flow"))
