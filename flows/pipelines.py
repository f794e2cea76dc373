"""The public flows: `project_flow`, `apply_flow`, and a built-in's, such as `peel_flow`.

Each makes a `Project` of its parameters, and hands that to project.py. `gridlake serve` deploys a
pipeline's flow for each job. A run that its schedule starts is a tick, and is `unattended`.
"""

import atexit
import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from prefect import Flow, flow, runtime
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Completed

from gridlake.base.errors import GridlakeError, LakeError
from gridlake.engine import job_setup, loaders, pipelines
from gridlake.engine.job import Job, Observer
from gridlake.flows.prefect import parameters
from gridlake.flows.prefect.parameters import Inputs, signature_of, with_signature
from gridlake.flows.prefect.subflows import FlowExecutor, final_state
from gridlake.flows.prefect.tasks import FlowLog, run_name
from gridlake.flows.project import ProjectResult, run_project
from gridlake.lake.records import digest
from gridlake.lake.store import Lake, locate
from gridlake.project import alerts
from gridlake.project.config import export_section, load
from gridlake.project.definition import ConfigJob, Project, one_off_name
from gridlake.project.recording import record_stop
from gridlake.spec import builtin
from gridlake.spec.model import RESERVED
from gridlake.spec.options import ApplyOptions


def _job_run_name(flow: str) -> str:
    """Name a flow run after its job, or else after its pipeline."""
    arguments = runtime.flow_run.parameters
    return run_name(arguments.get("job") or Path(arguments.get("pipeline", flow)).name)


@flow(name="gridlake-project", flow_run_name=partial(run_name, "project"), persist_result=False)
def project_flow(config: str | Path = "gridlake.toml", jobs: str | list[str] | None = None) -> Any:
    """Run the jobs of a config, or some of them, and then its models, checks, export and alerts."""
    log = FlowLog(Observer(), unattended=False)
    if isinstance(jobs, str):
        jobs = [jobs]

    def work() -> ProjectResult:
        project = load(Path(config).expanduser(), only=jobs or [])
        return run_project(project, FlowExecutor(log))

    return final_state(work, log, str(config))


def _pipeline_flow(
    pipeline: str | Path,
    inputs: Inputs,
    lake: str | Path | None,
    job: str | None,
    settings: dict[str, Any] | None,
    unattended: bool,
    models: str | Path | None,
    export: dict[str, Any] | None,
    raise_on_failure: bool,
    config: dict[str, Any] | None,
    **options: Any,
) -> Any:
    """Run a project of one job, or a tick of `serve`. This is the body of each pipeline's flow.

    Only a deployment of `serve` gives `config`: see `parameters.deployed_parameters`.
    """
    schema = Path(pipeline).absolute().name
    folder_options = options.pop("options", None)  # `apply_flow` takes them as one dict
    options |= folder_options or {}
    log = FlowLog(Observer(), unattended)
    name = job or schema
    if not config:
        with suppress(LakeError):  # the run itself reports what is wrong with the lake
            name = one_off_name(locate(lake), schema, job)
    if isinstance(inputs, str | Path):
        inputs = [inputs]
    paths = [str(path) for path in inputs]

    def make_project() -> Project:
        if config:
            given = {"inputs": paths, "lake": lake, "job": name, "settings": settings}
            project = parameters.project_of_tick(schema, config, given | options, log)
        else:
            keys = options | (settings or {})
            only_job = job_setup.job_of(pipelines.find(pipeline), name, paths, keys)
            project = _project_of_a_flow(lake, name, [only_job])
        return replace(
            project,
            models=Path(models).expanduser() if models else project.models,
            export=project.export if export is None else export_section(export),
        )

    def work() -> ProjectResult:
        try:
            project = make_project()
        except Exception as error:
            for warning in _record_stop(lake, name, error):
                log.tell("warning", warning)
            raise
        return run_project(project, FlowExecutor(log, inline_job=name))

    with ExitStack() as stack:
        if unattended:
            atexit.register(gc.freeze)  # a tick's process need not look for garbage as it ends
            if _is_running_already(lake, f"job-{digest(schema, name)}", stack):
                message = "the job's last run is still going"
                return Completed(name="Skipped", message=message, data=[])
        return final_state(work, log, name, raise_on_failure)


def _is_running_already(lake: str | Path | None, lock: str, stack: ExitStack) -> bool:
    """Whether another run holds a job's lock. If none does, hold it until `stack` closes."""
    try:
        has_the_lock = stack.enter_context(Lake.create(lake).lock(lock, wait=False))
    except GridlakeError:  # the run itself reports what is wrong with the lake
        return False
    return not has_the_lock


def _project_of_a_flow(lake: str | Path | None, name: str, jobs: list[Job]) -> Project:
    """Return the project of a flow that has no config. Its alert URLs are in the environment."""
    return Project(locate(lake), jobs, notify=alerts.urls_from_environment(), flow=name)


def _record_stop(lake: str | Path | None, job: str, cause: object) -> list[str]:
    """Record that a job has stopped for some cause. Return any warnings."""
    return record_stop(_project_of_a_flow(lake, job, []), [job], cause)


def _record_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Record the crash of a run whose process was killed.

    Prefect also calls this inside a run that `serve` stops, and there it records nothing.
    """
    if "PREFECT__FLOW_RUN_ID" not in os.environ:
        job = flow_run.parameters.get("job") or flow.name.removeprefix("gridlake-")
        _record_stop(flow_run.parameters.get("lake"), job, state.message)


class _PipelineFlow(Flow[..., Any]):
    """A flow that takes a generator of paths too.

    Prefect would use one up as it records the parameters.
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        def listed(value: object) -> object:
            return list(value) if isinstance(value, Iterator) else value

        keywords = {name: listed(value) for name, value in keywords.items()}
        return super().__call__(*map(listed, arguments), **keywords)

    def with_options(self, **options: Any) -> Flow[..., Any]:
        """Return a copy with other options, which is still of this class."""
        changed = super().with_options(**options)
        changed.__class__ = _PipelineFlow
        return changed


@cache
def _flow_named(name: str) -> Flow[..., Any]:
    """Make the flow of a built-in, or for `apply` that of any pipeline's folder."""
    if name == "apply":
        function = with_signature(signature_of(ApplyOptions, takes_a_folder=True), _pipeline_flow)
    else:
        options = loaders.loader_of(builtin.pipelines()[name]).options
        signature = signature_of(options, takes_a_folder=False)
        function = with_signature(signature, partial(_pipeline_flow, name))
    # A deployment finds its flow again by these, through `__getattr__` below.
    function.__module__ = __name__
    function.__name__ = function.__qualname__ = f"{name}_flow"
    function.__doc__ = "Run the pipeline on each new or changed input."
    return _PipelineFlow(
        function,
        name=f"gridlake-{name}",
        flow_run_name=partial(_job_run_name, name),
        persist_result=False,
        on_crashed=[_record_crash],
    )


def flow_of(job: ConfigJob) -> Flow[..., Any]:
    """Return the flow that `serve` deploys for a job."""
    if job.pipeline in RESERVED:
        return _flow_named(job.pipeline)
    return _flow_named("apply").with_options(name=f"gridlake-{job.pipeline_name}")


def __getattr__(name: str) -> Flow[..., Any]:
    """Make a pipeline's flow, such as `peel_flow`, on first use."""
    if name not in [f"{prefix}_flow" for prefix in ("apply", *RESERVED)]:
        raise AttributeError(f"there is no flow {name!r}")
    return _flow_named(name.removesuffix("_flow"))
