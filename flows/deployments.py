"""A Prefect deployment for each job of a config."""

import asyncio
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, filters, objects, sorting
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from gridlake.engine.job import Job
from gridlake.flows.pipelines import flow_of
from gridlake.flows.ticks import deployed_parameters
from gridlake.project import definition
from gridlake.project.definition import Project

Item = TypeVar("Item")

TAG = "gridlake"


def _first_tick(when: definition.Schedule) -> datetime:
    return datetime(2020, 1, 1, tzinfo=ZoneInfo(when.timezone or "UTC"))


def _schedule(when: definition.Schedule) -> Schedule | None:
    if when.cron:
        return Cron(when.cron, timezone=when.timezone)
    if when.every:
        # Prefect would count from each deployment, so that every restart postponed the job.
        return Interval(timedelta(seconds=when.every), _first_tick(when), when.timezone or "UTC")
    return None


def has_ticked(when: definition.Schedule, since: datetime, until: datetime) -> bool:
    """Whether a schedule has a tick between two times."""
    if when.cron:
        # By Prefect's own reckoning, which differs from croniter's at a change of the clocks.
        schedule = CronSchedule(cron=when.cron, timezone=when.timezone or "UTC")
        ticks = asyncio.run(schedule.get_dates(n=2, start=since))
        return any(since < tick <= until for tick in ticks)
    if when.every:
        every, first = timedelta(seconds=when.every), _first_tick(when)
        if when.every >= 86_400:  # whole days are counted on the wall clock
            since, until = since.astimezone(first.tzinfo), until.astimezone(first.tzinfo)
        return (since - first) // every < (until - first) // every
    return False


def _name(job: str, all_jobs: Collection[str]) -> str:
    """Prefect drops a last `.py` from a name, which could make two jobs one deployment."""
    name = job
    while name.endswith(".py") or (name != job and name in all_jobs):
        name += "_"
    return name


def deploy(runner: Runner, project: Project, job: Job) -> UUID:
    deployed = runner.add_flow(
        flow_of(job.pipeline),
        name=_name(job.name, project.schedules),
        schedule=_schedule(project.schedules[job.name]),
        paused=False,
        parameters=deployed_parameters(project, job),
        # A tick that meets a run is dropped, so that none waits in a backlog.
        concurrency_limit=objects.ConcurrencyLimitConfig(
            limit=1, collision_strategy=objects.ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        tags=[TAG],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    assert isinstance(deployed, UUID)
    return deployed


def _all_pages(read: Callable[..., list[Item]]) -> list[Item]:
    """The server answers with a page of 200 at most."""
    found: list[Item] = []
    while page := read(offset=len(found)):
        found += page
    return found


def recover(client: SyncPrefectClient, deployment: UUID) -> None:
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
    in_order = sorting.FlowRunSort.ID_DESC
    for run in _all_pages(
        partial(client.read_flow_runs, flow_run_filter=unfinished, sort=in_order)
    ):
        client.set_flow_run_state(run.id, Crashed(message="gridlake serve ended"), force=True)
    # A dead run's slot would hold the schedule up for five minutes.
    if limit := client.read_deployment(deployment).global_concurrency_limit:
        client.update_global_concurrency_limit(
            limit.name, actions.GlobalConcurrencyLimitUpdate(active_slots=0)
        )


def delete_others(client: SyncPrefectClient, kept: Collection[UUID]) -> None:
    """On a server of our own, any other deployment of ours is of a job that has left the config."""
    in_order = sorting.DeploymentSort.CREATED_DESC
    for other in _all_pages(partial(client.read_deployments, sort=in_order)):
        if other.id not in kept and TAG in other.tags:
            client.delete_deployment(other.id)
