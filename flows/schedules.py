"""The Prefect runner that serves a config's deployments. `serve` runs this module."""

import asyncio
import math
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Thread
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import PrefectException
from prefect.runner import Runner

from gridlake.base.errors import GridlakeError
from gridlake.flows import deployments, ticks
from gridlake.flows.reporting import say
from gridlake.lake import health
from gridlake.lake.store import Lake
from gridlake.project import alerts
from gridlake.project.config import load
from gridlake.project.definition import Project
from gridlake.project.recording import Recorder
from gridlake.services.one_off import refusal, require_server

_POLL_SECONDS = 2
_WATCH_SECONDS = 0.5
_RETRY_SECONDS = 10
_REFUSALS = (HTTPError, PrefectException, DeploymentApplyError)


class _Runner(Runner):
    """Pauses deployments as soon as it gets SIGTERM. Prefect's own waits for its runs first."""

    def __init__(self, own_server: bool) -> None:
        super().__init__(
            deployments.TAG, query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None
        )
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


def _deploy(runner: _Runner, project: Project, content: bytes) -> dict[str, UUID]:
    """Make the deployments those of a config. Gives them by job."""
    before, by_job = set(runner.deployed), {}
    os.environ[alerts.VARIABLE] = "\n".join(project.notify)  # for a run that is killed
    ticks.keep_as_last_good(content)  # first, since a job may tick as soon as it is deployed
    for job in project.jobs:
        by_job[job.name] = deployments.deploy(runner, project, job)
        runner.deployed.add(by_job[job.name])
    runner.deployed = set(by_job.values())
    with get_client(sync_client=True) as client:
        if runner.own_server:
            deployments.delete_others(client, runner.deployed)
        else:
            for deployment in before - runner.deployed:
                client.pause_deployment(deployment)
    Recorder(project).declare()
    for job in project.jobs:
        when = project.schedules[job.name]
        shown = f"after {', '.join(job.after)}" if job.after and not when.is_set else when
        print(f"Serving {job.name} ({job.pipeline.name}): {shown}", flush=True)
    return by_job


def _missed_a_tick(project: Project, job: str) -> bool:
    record = health.read(Lake(project.lake)).get(health.key_of("job", job))
    last = record and (record.checked_at or record.declared_at)
    if not last:
        return False
    return deployments.has_ticked(
        project.schedules[job], datetime.fromisoformat(last), datetime.now(UTC)
    )


def _record_config(project: Project, error: Exception | None, other_lakes: set[Path]) -> None:
    """Also in each lake that the config has named meanwhile, where `status` would now look."""
    if isinstance(error, ticks.LakeChangedError) and error.project.own_lake:
        other_lakes.add(error.project.own_lake)
    others = [
        replace(project, lake=lake, notify=()) for lake in other_lakes if Lake(lake).ledger_bytes()
    ]
    for recorder in map(Recorder, [project, *others]):
        recorder.config(error)
        recorder.finish()


def _follow_the_config(runner: _Runner, project: Project, deployed: bytes) -> None:
    """Deploy the config again whenever it has changed. While it does not load, nothing changes."""
    assert project.config
    path, seen, retry_at, other_lakes = project.config, deployed, math.inf, set[Path]()
    while True:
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
            changed = ticks.load_served(
                path, project.lake, project.own_lake, content=content or None
            )
            alerts.require_known(changed.notify)
            _deploy(runner, changed, content)
            project, retry_at = changed, math.inf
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
        missed = [job.name for job in project.jobs if _missed_a_tick(project, job.name)]
        by_job = _deploy(runner, project, content)
        with get_client(sync_client=True) as client:
            for deployment in by_job.values():
                deployments.recover(client, deployment)
            for name in missed:
                say(f"{name}: it has missed a tick, and runs now")
                client.create_flow_run_from_deployment(by_job[name])
        alerts.update(project.lake, project.notify, {"serve": {}})
        _record_config(project, None, set())
        Thread(target=_follow_the_config, args=(runner, project, content), daemon=True).start()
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
