"""`gridlake serve`: keeping a server and the process that runs the schedules alive together."""

import os
import sys
import time
from contextlib import ExitStack
from typing import NoReturn

from gridlake.errors import GridlakeError, ServiceError
from gridlake.lake import catalog
from gridlake.lake.store import Lake
from gridlake.project import alerts, models
from gridlake.project.definition import Project
from gridlake.project.removed_jobs import removed_jobs
from gridlake.services import address, server
from gridlake.services.tether import tethered
from gridlake.terminal import printable


def port_in_use(lake: Lake) -> int | None:
    """The port of the server that `gridlake serve` is running on this lake, if it is."""
    with lake.lock("serve", wait=False) as idle:
        noted = server.home(lake) / "port"
        port = None if idle or not noted.exists() else int(noted.read_text() or 0)
    return port if port and server.answers(port) else None


def serve(project: Project, lake: Lake, port: int) -> NoReturn:
    """Serve until interrupted, or until a child process ends."""
    alerts.require_known(project.notify)
    with ExitStack() as stack:
        # Twice, in case port_in_use holds the lock for its instant.
        for pause in (0, 0.5):
            time.sleep(pause)
            if stack.enter_context(lake.lock("serve", wait=False)):
                break
        else:
            raise ServiceError(f"another `gridlake serve` is running on {lake.root}")
        try:
            _serve(project, lake, port, stack)
        except GridlakeError as error:
            alerts.update(lake.root, project.notify, {"serve": {"the schedules": str(error)}})
            raise


def _serve(project: Project, lake: Lake, port: int, stack: ExitStack) -> NoReturn:
    catalog.refresh(lake)
    for note in removed_jobs(lake, project):
        print(printable(f"note: {note}"), file=sys.stderr, flush=True)
    if project.models:
        for error in models.publish(lake, project.folders, project.memory).errors.values():
            print(f"error: {printable(str(error), lines=True)}", file=sys.stderr, flush=True)
    noted = server.home(lake) / "port"
    noted.unlink(missing_ok=True)
    own, settings = None, {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR"}
    if url := address.configured():
        print(f"Using the Prefect server at {url}", flush=True)
    else:
        print("Starting a Prefect server...", flush=True)
        address.bypass_proxy(server.HOST)
        own = stack.enter_context(server.started(lake, port, serving=True))
        noted.write_text(str(own.port))
        settings["PREFECT_API_URL"] = f"{own.address}/api"
        settings["PREFECT_HOME"] = str(server.home(lake))
        print(f"Prefect UI: {own.address}", flush=True)
    command = [sys.executable, "-P", "-m", "gridlake.flows.schedules", str(project.config)]
    command += [str(lake.root), "own" if own else "shared"]
    grace = 0.4 if own else 5
    runner = stack.enter_context(tethered(command, {**os.environ, **settings}, grace))
    while runner.poll() is None:
        if own and own.process.poll() is not None:
            raise ServiceError(f"the Prefect server has stopped; see {own.log}")
        time.sleep(0.2)
    raise ServiceError("the process that runs the schedules has stopped")
