"""A deployment for each job, and the Prefect runner that serves them. `serve` runs this module."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, filters, objects
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from gridlake.errors import GridlakeError
from gridlake.flows.parameters import parameters_of
from gridlake.flows.pipelines import flow_of
from gridlake.project.config import Config, Job, load
from gridlake.services.one_off import require_server

_TAG = "gridlake"
_POLL_SECONDS = 2


def _schedule(job: Job) -> Schedule | None:
    if job.cron:
        return Cron(job.cron, timezone=job.timezone)
    return Interval(timedelta(seconds=job.every), timezone=job.timezone) if job.every else None


def _deploy(runner: Runner, job: Job, lake: Path, models: Path | None) -> UUID:
    request = job.inputs.request
    parameters = parameters_of(request, job.inputs.paths, lake)
    deployed = runner.add_flow(
        flow_of(request.pipeline.name),
        name=request.job,
        schedule=_schedule(job),
        paused=False,
        parameters={**parameters, "unattended": True, "models": str(models) if models else None},
        # A tick that meets a run is dropped, so that none waits in a backlog.
        concurrency_limit=objects.ConcurrencyLimitConfig(
            limit=1, collision_strategy=objects.ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        tags=[_TAG],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    assert isinstance(deployed, UUID)
    return deployed


def _recover(client: SyncPrefectClient, deployment: UUID) -> None:
    """Clear what a killed `serve` left. The lake's lock says that no other is running."""
    kinds = objects.StateType
    unfinished = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment]),
        state=filters.FlowRunFilterState(
            type=filters.FlowRunFilterStateType(
                any_=[kinds.PENDING, kinds.RUNNING, kinds.CANCELLING]
            )
        ),
    )
    for run in client.read_flow_runs(flow_run_filter=unfinished):
        client.set_flow_run_state(run.id, Crashed(message="gridlake serve ended"), force=True)
    # A dead run's slot would hold the schedule up for five minutes.
    if limit := client.read_deployment(deployment).global_concurrency_limit:
        client.update_global_concurrency_limit(
            limit.name, actions.GlobalConcurrencyLimitUpdate(active_slots=0)
        )


class _Runner(Runner):
    """Pauses deployments as soon as it gets SIGTERM. Prefect's own waits for its runs first."""

    to_pause: Sequence[UUID] = ()

    def handle_sigterm(self, *arguments: object, **keywords: object) -> None:
        try:
            with get_client(sync_client=True) as client:
                for deployment in self.to_pause:
                    client.pause_deployment(deployment)
        finally:
            os._exit(0)  # the runs' processes have had the signal too


def main(config: Config, lake: Path, own_server: bool) -> None:
    require_server()
    # For the flow runs' processes, which print their own lines in place of Prefect's tracebacks.
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    runner = _Runner(_TAG, query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
    deployments = [_deploy(runner, job, lake, config.models) for job in config.jobs.values()]
    # A shared server goes on scheduling without us, and the late runs would pile up.
    runner.to_pause = () if own_server else deployments
    with get_client(sync_client=True) as client:
        for deployment in deployments:
            _recover(client, deployment)
        for other in client.read_deployments() if own_server else ():
            if other.id not in deployments and _TAG in other.tags:  # its job has left the config
                client.delete_deployment(other.id)
    signal.signal(signal.SIGTERM, runner.handle_sigterm)
    for name, job in config.jobs.items():
        when = job.cron or (f"every {job.every:g} s" if job.every else "when started from the UI")
        print(f"Serving {name} ({job.inputs.request.pipeline.name}): {when}", flush=True)
    asyncio.run(runner.start())


if __name__ == "__main__":
    try:
        main(load(Path(sys.argv[1])), Path(sys.argv[2]), sys.argv[3] == "own")
    except GridlakeError as error:
        sys.exit(f"error: {error}")
