"""The public flows: `project_flow`, `apply_flow`, and one for each built-in, as `peel_flow`."""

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
from gridlake.engine import pipelines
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
    given = runtime.flow_run.parameters
    return run_name(given.get("job") or Path(given.get("pipeline", flow)).name)


@flow(name="gridlake-project", flow_run_name=partial(run_name, "project"), persist_result=False)
def project_flow(config: str | Path = "gridlake.toml", jobs: str | list[str] | None = None) -> Any:
    """Run the jobs of a config, or some of them, and then its models, checks, export and alerts."""
    log = FlowLog(Observer(), unattended=False)
    only = [jobs] if isinstance(jobs, str) else jobs or []

    def work() -> ProjectResult:
        return run_project(load(Path(config).expanduser(), only=only), FlowExecutor(log))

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
    """The body of every pipeline's flow: a project of one job, or a tick of `serve`."""
    schema = Path(pipeline).absolute().name
    options |= options.pop("options", None) or {}  # those of a user's pipeline
    log, name = FlowLog(Observer(), unattended), job or schema
    if not config:
        with suppress(LakeError):  # the run itself reports what is wrong with the lake
            name = one_off_name(locate(lake), schema, job)
    paths = [str(each) for each in ([inputs] if isinstance(inputs, str | Path) else inputs)]

    def project() -> Project:
        if config:
            given = {"inputs": paths, "lake": lake, "job": name, "settings": settings}
            found = parameters.project_of(schema, config, given | options, log)
        else:
            keys = options | (settings or {})
            only_job = pipelines.job_of(pipelines.find(pipeline), name, paths, keys)
            found = _of_a_flow(lake, name, [only_job])
        return replace(
            found,
            models=Path(models).expanduser() if models else found.models,
            export=found.export if export is None else export_section(export),
        )

    def work() -> ProjectResult:
        try:
            to_run = project()
        except Exception as error:
            for warning in _record_stop(lake, name, error):
                log.tell("warning", warning)
            raise
        return run_project(to_run, FlowExecutor(log, own_job=name))

    with ExitStack() as stack:
        if unattended:
            atexit.register(gc.freeze)  # a tick's process need not look for garbage as it ends
            if _is_running_already(lake, f"job-{digest(schema, name)}", stack):
                message = "the job's last run is still going"
                return Completed(name="Skipped", message=message, data=[])
        return final_state(work, log, name, raise_on_failure)


def _is_running_already(lake: str | Path | None, lock: str, stack: ExitStack) -> bool:
    try:
        return not stack.enter_context(Lake.create(lake).lock(lock, wait=False))
    except GridlakeError:  # the run itself reports what is wrong with the lake
        return False


def _of_a_flow(lake: str | Path | None, name: str, jobs: list[Job]) -> Project:
    return Project(locate(lake), jobs, notify=alerts.from_environment(), flow=name)


def _record_stop(lake: str | Path | None, job: str, cause: object) -> list[str]:
    return record_stop(_of_a_flow(lake, job, []), [job], cause)


def _record_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """For a run whose process was killed. Prefect also calls this in a run that `serve` stops."""
    if "PREFECT__FLOW_RUN_ID" not in os.environ:
        job = flow_run.parameters.get("job") or flow.name.removeprefix("gridlake-")
        _record_stop(flow_run.parameters.get("lake"), job, state.message)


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
def _flow_named(name: str) -> Flow[..., Any]:
    if name == "apply":
        function = with_signature(signature_of(ApplyOptions, takes_a_folder=True), _pipeline_flow)
    else:
        options = pipelines.loader_of(builtin.pipelines()[name]).options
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
    if job.pipeline in RESERVED:
        return _flow_named(job.pipeline)
    return _flow_named("apply").with_options(name=f"gridlake-{job.pipeline_name}")


def __getattr__(name: str) -> Flow[..., Any]:
    if name not in [f"{each}_flow" for each in ("apply", *RESERVED)]:
        raise AttributeError(f"there is no flow {name!r}")
    return _flow_named(name.removesuffix("_flow"))
