"""Starting a project's run from a command or a call: as plain calls, or as a Prefect flow."""

from contextlib import ExitStack

from gridlake.base.errors import GridlakeError, optional
from gridlake.engine.job import Observer
from gridlake.flows.executor import Executor
from gridlake.flows.prefect import address
from gridlake.flows.project import ProjectResult, run_project
from gridlake.lake.store import Lake
from gridlake.project.definition import Project
from gridlake.project.recording import record_stop


def launch(project: Project, observer: Observer) -> ProjectResult:
    """Run a project: as a Prefect flow if that is asked for or a server is set, or else plainly.

    Prefect takes seconds to import, so it is not used otherwise.
    """
    is_asked_for = any(job.settings.prefect or job.settings.dask for job in project.jobs)
    if is_asked_for or address.configured_url():
        return _as_a_flow(project, observer)
    return run_project(project, Executor(observer))


def _as_a_flow(project: Project, observer: Observer) -> ProjectResult:
    """Run a config as the project's flow, or a one-off command as the flow of its one job."""
    from gridlake.flows.prefect.client import using_a_server
    from gridlake.flows.prefect.subflows import AdHocFlow, FlowExecutor

    if project.config:
        shown = {"config": str(project.config), "jobs": [job.name for job in project.jobs]}
        flow = AdHocFlow("gridlake-project", "project", shown)
        inline_job = None
    else:
        [job] = project.jobs
        flow = AdHocFlow.of_job(job, project.lake)
        inline_job = job.name
    with ExitStack() as stack:
        try:
            if any(job.settings.dask for job in project.jobs):
                optional("prefect_dask", "dask", "--dask")
            stack.enter_context(using_a_server(Lake.create(project.lake)))
        except GridlakeError as error:
            for warning in record_stop(project, [job.name for job in project.jobs], error):
                observer.tell("warning", warning)
            raise
        return flow.run(lambda log: run_project(project, FlowExecutor(log, inline_job)), observer)
