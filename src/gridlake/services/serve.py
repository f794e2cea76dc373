"""`gridlake serve`: keeping a server and the process that runs the schedules alive together."""

import os
import shlex
import sys
import time
from contextlib import ExitStack
from typing import NoReturn

from gridlake.base.errors import GridlakeError, ServiceError, without_credentials
from gridlake.base.terminal import printable
from gridlake.lake import catalog
from gridlake.lake.store import Lake
from gridlake.project import alerts, models
from gridlake.project.definition import Project
from gridlake.project.recording import Recorder
from gridlake.services import address, server
from gridlake.services.tether import tethered


def server_in_use(lake: Lake) -> server.Access | None:
    """The server that `gridlake serve` is running on this lake, if it is."""
    with lake.lock("serve", wait=False) as idle:
        noted = server.home(lake) / "port"
        port = None if idle or not noted.exists() else int(noted.read_text() or 0)
    if not port or not server.answers(port):
        return None
    try:
        return server.Access(port, server.password_file(lake).read_text().strip())
    except OSError as error:
        raise ServiceError(
            f"cannot read the password of the server on this lake ({error.strerror}); run this as "
            "the user of `gridlake serve`, or set PREFECT_API_URL and PREFECT_API_AUTH_STRING"
        ) from error


def serve(project: Project, lake: Lake, port: int) -> NoReturn:
    """Serve until interrupted, or until a child process ends."""
    alerts.require_known(project.notify)
    with ExitStack() as stack:
        # Twice, in case another command holds the lock for its instant.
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
    Recorder(project).declare()
    catalog.refresh(lake)
    for note in project.notes:
        print(printable(f"note: {note}"), file=sys.stderr, flush=True)
    if project.models:
        for error in models.publish(lake, project.folders, project.memory).errors.values():
            print(f"error: {printable(str(error), lines=True)}", file=sys.stderr, flush=True)
    noted = server.home(lake) / "port"
    noted.unlink(missing_ok=True)
    own, settings = None, {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR"}
    if url := address.configured():
        settings |= address.as_settings(url)
        print(f"Using the Prefect server at {without_credentials(url)}", flush=True)
    else:
        print("Starting a Prefect server...", flush=True)
        address.bypass_proxy(server.HOST)
        own = stack.enter_context(server.started(lake, port, serving=True))
        noted.write_text(str(own.port))
        settings |= own.settings
        settings["PREFECT_HOME"] = str(server.home(lake))
        print(f"Prefect UI: {own.address}", flush=True)
        password = shlex.quote(str(server.password_file(lake)))
        print(printable(f"To sign in, paste the line that this prints: cat {password}"), flush=True)
    command = [sys.executable, "-P", "-m", "gridlake.flows.schedules", str(project.config)]
    command += [str(lake.root), "own" if own else "shared"]
    grace = 0.4 if own else 5
    runner = stack.enter_context(tethered(command, {**os.environ, **settings}, grace))
    while runner.poll() is None:
        if own and own.process.poll() is not None:
            raise ServiceError(f"the Prefect server has stopped; see {own.log}")
        time.sleep(0.2)
    raise ServiceError("the process that runs the schedules has stopped")
