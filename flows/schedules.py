"""The process of `gridlake serve` that starts jobs on their schedules. It begins at `main`.

It makes a Prefect deployment of each job of a config, and runs Prefect's runner, which starts a
process for each flow run. A tick is a time at which a job's schedule fires. A thread watches the
config, deploys it again when it changes, and starts the jobs that are new or have changed.

The server is our own if `serve` has started it (prefect/server.py), and else it is shared.
"""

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
from gridlake.flows.prefect.client import as_service_error, require_server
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
_SERVER_ERRORS = (HTTPError, PrefectException, DeploymentApplyError)


def _first_tick(when: definition.Schedule) -> datetime:
    """Return the time from which a schedule's `every` counts."""
    return datetime(2020, 1, 1, tzinfo=ZoneInfo(when.timezone or "UTC"))


def _schedules(when: definition.Schedule) -> list[Schedule]:
    """Return a job's schedule as Prefect's schedules, of which a cron may need several."""
    if when.cron:
        return [Cron(part, timezone=when.timezone) for part in cron.split_for_prefect(when.cron)]
    if when.every:
        # Prefect would count from each deployment, so that every restart postponed the job.
        return [Interval(timedelta(seconds=when.every), _first_tick(when), when.timezone or "UTC")]
    return []


def has_ticked(when: definition.Schedule, since: datetime, until: datetime) -> bool:
    """Whether a schedule has a tick between two times."""
    if when.cron:
        # By Prefect's own reckoning, which differs from croniter's at a change of the clocks.
        ticks = []
        for part in cron.split_for_prefect(when.cron):
            schedule = CronSchedule(cron=part, timezone=when.timezone or "UTC")
            ticks += asyncio.run(schedule.get_dates(n=2, start=since))
        return any(since < tick <= until for tick in ticks)
    if when.every:
        every = timedelta(seconds=when.every)
        first = _first_tick(when)
        if when.every >= 86_400:  # whole days are counted on the wall clock
            since, until = since.astimezone(first.tzinfo), until.astimezone(first.tzinfo)
        return (since - first) // every < (until - first) // every
    return False


def _deployment_name(job: str, all_jobs: Collection[str]) -> str:
    """Return a job's name, with `_` added if it ends in `.py`, until no other job has it.

    Prefect drops a last `.py` from a name, which could make two jobs one deployment.
    """
    name = job
    while name.endswith(".py") or (name != job and name in all_jobs):
        name += "_"
    return name


def deploy(runner: Runner, project: Project, job: ConfigJob) -> UUID:
    """Make or update a job's deployment, have the runner serve it, and return its id."""
    deployed = runner.add_flow(
        flow_of(job),
        name=_deployment_name(job.declared_as, _served(project)),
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
    """Read all items of a listing, of which the server sends 200 at most at a time."""
    items: list[Item] = []
    while page := read(offset=len(items)):
        items += page
    return items


def recover(client: SyncPrefectClient, deployment: UUID) -> None:
    """Mark a deployment's unfinished runs as crashed, and free its slot.

    They are what a killed `serve` has left. The lake's lock says that no other is running.
    """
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
    read_page = partial(client.read_flow_runs, flow_run_filter=unfinished, sort=in_order)
    for run in _all_pages(read_page):
        client.set_flow_run_state(run.id, Crashed(message="gridlake serve ended"), force=True)
    # A dead run's slot would hold the schedule up for five minutes.
    if limit := client.read_deployment(deployment).global_concurrency_limit:
        client.update_global_concurrency_limit(
            limit.name, actions.GlobalConcurrencyLimitUpdate(active_slots=0)
        )


def delete_others(client: SyncPrefectClient, kept: Collection[UUID]) -> None:
    """Delete all of gridlake's deployments but the `kept` ones.

    On a server of our own, any other is of a job that has left the config.
    """
    in_order = sorting.DeploymentSort.CREATED_DESC
    for deployment in _all_pages(partial(client.read_deployments, sort=in_order)):
        if deployment.id not in kept and TAG in deployment.tags:
            client.delete_deployment(deployment.id)


class _Runner(Runner):
    """A runner that pauses its deployments at once on SIGTERM. Prefect's waits for runs first."""

    def __init__(self, own_server: bool) -> None:
        super().__init__(TAG, query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None)
        self.own_server = own_server
        self.deployed: set[UUID] = set()

    def pause(self) -> None:
        """Pause our deployments, if the server is shared.

        Such a server goes on scheduling without us, and the late runs would pile up.
        """
        if not self.own_server:
            with suppress(HTTPError), get_client(sync_client=True) as client:
                for deployment in list(self.deployed):
                    client.pause_deployment(deployment)

    def handle_sigterm(self, *arguments: object, **keywords: object) -> None:
        """Pause the deployments, and exit at once."""
        try:
            self.pause()
        finally:
            os._exit(0)  # the runs' processes have had the signal too


def _served(project: Project) -> dict[str, ConfigJob]:
    """Return the jobs that get a deployment, by their names in the config.

    The jobs of a matrix share one deployment, and so one tick. The first stands for them all.
    """
    served: dict[str, ConfigJob] = {}
    for job in project.config_jobs.values():
        served.setdefault(job.declared_as, job)
    return served


def _deploy_all(runner: _Runner, project: Project, content: bytes) -> dict[str, UUID]:
    """Make the deployments match a config, whose text is `content`. Return their ids by job."""
    served = _served(project)
    deployed_before = set(runner.deployed)
    os.environ[alerts.URLS_VARIABLE] = "\n".join(project.notify)  # for a run that is killed
    parameters.keep_as_last_good(content)  # first, since a job may tick as soon as it is deployed
    by_job = {}
    for name, job in served.items():
        by_job[name] = deploy(runner, project, job)
        runner.deployed.add(by_job[name])
    runner.deployed = set(by_job.values())
    with get_client(sync_client=True) as client:
        if runner.own_server:
            delete_others(client, runner.deployed)
        else:
            for deployment in deployed_before - runner.deployed:
                client.pause_deployment(deployment)
    Recorder(project).declare()
    for name, job in served.items():
        print(f"Serving {name} ({job.pipeline_name}): {_when_it_runs(project, job)}", flush=True)
    return by_job


def _when_it_runs(project: Project, job: ConfigJob) -> str:
    """Describe a job's schedule, or if it has none the jobs that it follows."""
    parents = dict.fromkeys(project.config_jobs[parent].declared_as for parent in job.after)
    if parents and not job.schedule.is_set:
        return f"after {', '.join(parents)}"
    return str(job.schedule)


def _missed_a_tick(project: Project, job: ConfigJob) -> bool:
    """Whether a job's schedule has fired since the job last ran, or else was declared."""
    record = health.read(Lake(project.lake)).get(health.key_of("job", job.name))
    if not record:
        return False
    last = record.checked_at or record.declared_at
    if not last:
        return False
    return has_ticked(job.schedule, datetime.fromisoformat(last), datetime.now(UTC))


@dataclass
class _JobStarter:
    """Starts the jobs that should not wait for their next tick."""

    project: Project
    deployments: dict[str, UUID]  # by the job's name in the config
    # When each job was last started from here, by its name and its version.
    started_at: dict[tuple[str, str | None], float] = field(default_factory=dict)

    def start(self, name: str, why: str) -> None:
        """Start a flow run of a job now, and say why on the console."""
        records = health.read(Lake(self.project.lake))
        for job in self.project.config_jobs.values():
            if job.declared_as != name:
                continue
            if record := records.get(health.key_of("job", job.name)):
                self.started_at[job.name, record.version] = time.monotonic()
        say(f"{name}: it {why}, and runs now")
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(self.deployments[name])

    def start_changed_jobs(self) -> None:
        """Start each job that is new or has changed, unless it is on its way already.

        The export waits for such a job. Any tick may have found the change, so it is read from the
        lake.
        """
        lake = Lake(self.project.lake)
        records = health.read(lake)
        on_their_way: set[str] = set()
        for job in self.project.config_jobs.values():
            record = records.get(health.key_of("job", job.name))
            if on_their_way.intersection(job.after):  # a job's tick runs its followers too
                on_their_way.add(job.name)
            elif record and record.must_run:
                on_their_way.add(job.name)
                started_at = self.started_at.get((job.name, record.version), -math.inf)
                is_running = record.began and lake.is_workspace_in_use(record.began)
                # A run that met another of its job was cancelled, and so is started again.
                if not is_running and time.monotonic() > started_at + _START_AGAIN_SECONDS:
                    self.start(job.declared_as, "is new or has changed")


def _record_config(project: Project, error: Exception | None, other_lakes: set[Path]) -> None:
    """Record whether the config loads, for `status` and the alerts.

    It is also recorded in `other_lakes`, which collects each lake that the config has named
    meanwhile, because `status` would now look there.
    """
    if isinstance(error, parameters.LakeChangedError) and error.project.own_lake:
        other_lakes.add(error.project.own_lake)
    others = [
        replace(project, lake=lake, notify=()) for lake in other_lakes if Lake(lake).ledger_bytes()
    ]
    for recorder in map(Recorder, [project, *others]):
        recorder.config(error)
        recorder.finish()


def _follow_the_config(runner: _Runner, starter: _JobStarter, deployed_content: bytes) -> None:
    """Deploy the config again whenever it has changed. While it does not load, nothing changes."""
    project = starter.project
    assert project.config
    path = project.config
    last_content = deployed_content
    retry_at = math.inf
    other_lakes: set[Path] = set()
    while True:
        with suppress(*_SERVER_ERRORS, OSError):  # it is tried again
            starter.start_changed_jobs()
        time.sleep(_WATCH_SECONDS)
        content = b""
        with suppress(OSError):
            content = path.read_bytes()
        if content == last_content and time.monotonic() < retry_at:
            continue
        if not content and last_content:  # an editor may be replacing it
            last_content = content
            retry_at = time.monotonic() + _WATCH_SECONDS
            continue
        failure = None
        try:
            changed = parameters.load_served(
                path, project.lake, project.own_lake, content=content or None
            )
            alerts.require_usable_urls(changed.notify)
            starter.deployments = _deploy_all(runner, changed, content)
            starter.project = project = changed
            retry_at = math.inf
        except Exception as error:  # whatever it is, the next change must be seen
            if content != last_content:
                say(f"error: the last good config holds, because {error}")
            # What it lacks, such as a file of checks, may come with no further change to it.
            retry_at = time.monotonic() + _RETRY_SECONDS
            failure = error
        last_content = content
        _record_config(project, failure, other_lakes)


def main(config: Path, lake: Path, own_server: bool) -> None:
    """Deploy a config's jobs, start those that have missed a tick, and serve until stopped."""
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
        starter = _JobStarter(project, _deploy_all(runner, project, content))
        with get_client(sync_client=True) as client:
            for deployment in starter.deployments.values():
                recover(client, deployment)
        for name in missed:
            starter.start(name, "has missed a tick")
        alerts.update(project.lake, project.notify, {"serve": {}})
        _record_config(project, error=None, other_lakes=set())
        Thread(target=_follow_the_config, args=(runner, starter, content), daemon=True).start()
        asyncio.run(runner.start())
    finally:
        runner.pause()


if __name__ == "__main__":
    try:
        main(config=Path(sys.argv[1]), lake=Path(sys.argv[2]), own_server=sys.argv[3] == "own")
    except GridlakeError as error:
        sys.exit(f"error: {error}")
    except _SERVER_ERRORS as error:
        sys.exit(f"error: {as_service_error(error)}")
