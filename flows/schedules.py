"""A deployment for each job of a config, and the runner that serves them. `serve` runs this."""

import asyncio
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from httpx import HTTPError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, filters, objects, sorting
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import PrefectException
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from gridlake.base.errors import GridlakeError
from gridlake.flows.pipelines import flow_of
from gridlake.flows.prefect import parameters
from gridlake.flows.prefect.client import refusal, require_server
from gridlake.flows.prefect.parameters import deployed_parameters
from gridlake.flows.prefect.tasks import say
from gridlake.lake import health
from gridlake.lake.store import Lake
from gridlake.project import alerts, cron, definition
from gridlake.project.config import load
from gridlake.project.definition import ConfigJob, Project
from gridlake.project.recording import Recorder

Item = TypeVar("Item")

TAG = "gridlake"
_POLL_SECONDS = 2
_WATCH_SECONDS = 0.5
_RETRY_SECONDS = 10
_START_AGAIN_SECONDS = 60
_REFUSALS = (HTTPError, PrefectException, DeploymentApplyError)


def _first_tick(when: definition.Schedule) -> datetime:
    return datetime(2020, 1, 1, tzinfo=ZoneInfo(when.timezone or "UTC"))


def _schedules(when: definition.Schedule) -> list[Schedule]:
    if when.cron:
        return [Cron(part, timezone=when.timezone) for part in cron.in_parts(when.cron)]
    if when.every:
        # Prefect would count from each deployment, so that every restart postponed the job.
        return [Interval(timedelta(seconds=when.every), _first_tick(when), when.timezone or "UTC")]
    return []


def has_ticked(when: definition.Schedule, since: datetime, until: datetime) -> bool:
    """Whether a schedule has a tick between two times."""
    if when.cron:
        # By Prefect's own reckoning, which differs from croniter's at a change of the clocks.
        ticks = []
        for part in cron.in_parts(when.cron):
            schedule = CronSchedule(cron=part, timezone=when.timezone or "UTC")
            ticks += asyncio.run(schedule.get_dates(n=2, start=since))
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


def deploy(runner: Runner, project: Project, job: ConfigJob) -> UUID:
    deployed = runner.add_flow(
        flow_of(job),
        name=_name(job.declared_as, _served(project)),
        schedules=_schedules(job.schedule),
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


class _Runner(Runner):
    """Pauses deployments as soon as it gets SIGTERM. Prefect's own waits for its runs first."""

    def __init__(self, own_server: bool) -> None:
        super().__init__(TAG, query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
        self.own_server = own_server
        self.deployed: set[UUID] = set()

    def pause(self) -> None:
        """A shared server goes on scheduling without us, and the late runs would pile up."""
        if not self.own_server:
            with suppress(HTTPError), get_client(sync_client=True) as client:
                for deployment in list(self.deployed):
                    client.pause_deployment(deployment)

    def handle_sigterm(self, *arguments: object, **keywords: object) -> None:
        try:
            self.pause()
        finally:
            os._exit(0)  # the runs' processes have had the signal too


def _served(project: Project) -> dict[str, ConfigJob]:
    """By the name in the config. The jobs of a matrix share one deployment, and so one tick."""
    served: dict[str, ConfigJob] = {}
    for job in project.config_jobs.values():
        served.setdefault(job.declared_as, job)
    return served


def _deploy(runner: _Runner, project: Project, content: bytes) -> dict[str, UUID]:
    """Make the deployments those of a config. Gives them by job."""
    served, before, by_job = _served(project), set(runner.deployed), {}
    os.environ[alerts.VARIABLE] = "\n".join(project.notify)  # for a run that is killed
    parameters.keep_as_last_good(content)  # first, since a job may tick as soon as it is deployed
    for name, job in served.items():
        by_job[name] = deploy(runner, project, job)
        runner.deployed.add(by_job[name])
    runner.deployed = set(by_job.values())
    with get_client(sync_client=True) as client:
        if runner.own_server:
            delete_others(client, runner.deployed)
        else:
            for deployment in before - runner.deployed:
                client.pause_deployment(deployment)
    Recorder(project).declare()
    for name, job in served.items():
        when = job.schedule
        parents = dict.fromkeys(project.config_jobs[parent].declared_as for parent in job.after)
        shown = f"after {', '.join(parents)}" if parents and not when.is_set else when
        print(f"Serving {name} ({job.pipeline_name}): {shown}", flush=True)
    return by_job


def _missed_a_tick(project: Project, job: ConfigJob) -> bool:
    record = health.read(Lake(project.lake)).get(health.key_of("job", job.name))
    last = record and (record.checked_at or record.declared_at)
    if not last:
        return False
    return has_ticked(job.schedule, datetime.fromisoformat(last), datetime.now(UTC))


@dataclass
class _Starter:
    """Starts the jobs that should not wait for their next tick."""

    project: Project
    deployments: dict[str, UUID]  # by the job's name in the config
    started_at: dict[tuple[str, str | None], float] = field(default_factory=dict)  # and by version

    def start(self, name: str, why: str) -> None:
        records = health.read(Lake(self.project.lake))
        for job in self.project.config_jobs.values():
            if job.declared_as == name and (record := records.get(health.key_of("job", job.name))):
                self.started_at[job.name, record.version] = time.monotonic()
        say(f"{name}: it {why}, and runs now")
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(self.deployments[name])

    def start_changed_jobs(self) -> None:
        """The export waits for a job that is new or has changed, as any tick may have found."""
        lake = Lake(self.project.lake)
        records, on_their_way = health.read(lake), set[str]()
        for job in self.project.config_jobs.values():
            record = records.get(health.key_of("job", job.name))
            if on_their_way.intersection(job.after):  # a job's tick runs its followers too
                on_their_way.add(job.name)
            elif record and record.must_run:
                on_their_way.add(job.name)
                started_at = self.started_at.get((job.name, record.version), -math.inf)
                is_running = record.began and lake.is_at_work(record.began)
                # A run that met another of its job was cancelled, and so is started again.
                if not is_running and time.monotonic() > started_at + _START_AGAIN_SECONDS:
                    self.start(job.declared_as, "is new or has changed")


def _record_config(project: Project, error: Exception | None, other_lakes: set[Path]) -> None:
    """Also in each lake that the config has named meanwhile, where `status` would now look."""
    if isinstance(error, parameters.LakeChangedError) and error.project.own_lake:
        other_lakes.add(error.project.own_lake)
    others = [
        replace(project, lake=lake, notify=()) for lake in other_lakes if Lake(lake).ledger_bytes()
    ]
    for recorder in map(Recorder, [project, *others]):
        recorder.config(error)
        recorder.finish()


def _follow_the_config(runner: _Runner, starter: _Starter, deployed: bytes) -> None:
    """Deploy the config again whenever it has changed. While it does not load, nothing changes."""
    project = starter.project
    assert project.config
    path, seen, retry_at, other_lakes = project.config, deployed, math.inf, set[Path]()
    while True:
        with suppress(*_REFUSALS, OSError):  # it is tried again
            starter.start_changed_jobs()
        time.sleep(_WATCH_SECONDS)
        content, failure = b"", None
        with suppress(OSError):
            content = path.read_bytes()
        if content == seen and time.monotonic() < retry_at:
            continue
        if not content and seen:  # an editor may be replacing it
            seen, retry_at = content, time.monotonic() + _WATCH_SECONDS
            continue
        try:
            changed = parameters.load_served(
                path, project.lake, project.own_lake, content=content or None
            )
            alerts.require_known(changed.notify)
            starter.deployments = _deploy(runner, changed, content)
            starter.project = project = changed
            retry_at = math.inf
        except Exception as error:  # whatever it is, the next change must be seen
            if content != seen:
                say(f"error: the last good config holds, because {error}")
            # What it lacks, such as a file of checks, may come with no further change to it.
            retry_at, failure = time.monotonic() + _RETRY_SECONDS, error
        seen = content
        _record_config(project, failure, other_lakes)


def main(config: Path, lake: Path, own_server: bool) -> None:
    content = config.read_bytes()
    project = load(config, lake=lake, content=content)
    require_server()
    # For the flow runs' processes, which print their own lines in place of Prefect's tracebacks.
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    runner = _Runner(own_server)
    signal.signal(signal.SIGTERM, runner.handle_sigterm)
    try:
        served = _served(project)
        missed = [name for name, job in served.items() if _missed_a_tick(project, job)]
        starter = _Starter(project, _deploy(runner, project, content))
        with get_client(sync_client=True) as client:
            for deployment in starter.deployments.values():
                recover(client, deployment)
        for name in missed:
            starter.start(name, "has missed a tick")
        alerts.update(project.lake, project.notify, {"serve": {}})
        _record_config(project, None, set())
        Thread(target=_follow_the_config, args=(runner, starter, content), daemon=True).start()
        asyncio.run(runner.start())
    finally:
        runner.pause()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "own")
    except GridlakeError as error:
        sys.exit(f"error: {error}")
    except _REFUSALS as error:
        sys.exit(f"error: {refusal(error)}")
