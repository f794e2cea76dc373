"""The Prefect runner that serves a config's deployments. `serve` runs this module."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import PrefectException
from prefect.runner import Runner

from gridlake.errors import GridlakeError
from gridlake.flows import deployments
from gridlake.project import alerts
from gridlake.project.config import load
from gridlake.project.definition import Project
from gridlake.services.one_off import refusal, require_server

_POLL_SECONDS = 2


class _Runner(Runner):
    """Pauses deployments as soon as it gets SIGTERM. Prefect's own waits for its runs first."""

    def __init__(self, own_server: bool) -> None:
        super().__init__(
            deployments.TAG, query_seconds=_POLL_SECONDS, prefetch_seconds=0, limit=None
        )
        self.own_server = own_server
        self.deployed: list[UUID] = []

    def pause(self) -> None:
        """A shared server goes on scheduling without us, and the late runs would pile up."""
        if not self.own_server:
            with suppress(HTTPError), get_client(sync_client=True) as client:
                for deployment in self.deployed:
                    client.pause_deployment(deployment)

    def handle_sigterm(self, *arguments: object, **keywords: object) -> None:
        try:
            self.pause()
        finally:
            os._exit(0)  # the runs' processes have had the signal too


def main(project: Project, own_server: bool) -> None:
    require_server()
    # For the flow runs' processes, which print their own lines in place of Prefect's tracebacks.
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    os.environ[alerts.VARIABLE] = "\n".join(project.notify)
    runner = _Runner(own_server)
    signal.signal(signal.SIGTERM, runner.handle_sigterm)
    try:
        for job in project.jobs:
            runner.deployed.append(deployments.deploy(runner, project, job))
        with get_client(sync_client=True) as client:
            for deployment in runner.deployed:
                deployments.recover(client, deployment)
            if own_server:
                deployments.delete_others(client, runner.deployed)
        for job in project.jobs:
            when = project.schedules[job.name]
            print(f"Serving {job.name} ({job.pipeline.name}): {when}", flush=True)
        alerts.update(project.lake, project.notify, {"serve": {}})
        asyncio.run(runner.start())
    finally:
        runner.pause()


if __name__ == "__main__":
    try:
        main(load(Path(sys.argv[1]), lake=sys.argv[2]), sys.argv[3] == "own")
    except GridlakeError as error:
        sys.exit(f"error: {error}")
    except (HTTPError, PrefectException, DeploymentApplyError) as error:
        sys.exit(f"error: {refusal(error)}")
