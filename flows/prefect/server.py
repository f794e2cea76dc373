"""A Prefect server on loopback, with its state in the lake; and `gridlake serve`.

`serve` starts such a server unless the user has set one, and then the process that runs the
schedules (flows/schedules.py). It lasts as long as both do.
"""

import os
import secrets
import shlex
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from subprocess import Popen
from typing import NoReturn

from gridlake.base.errors import GridlakeError, ServiceError, without_credentials
from gridlake.base.text import printable, tell
from gridlake.flows.prefect import address
from gridlake.flows.prefect.tether import tethered
from gridlake.lake import catalog
from gridlake.lake.store import Lake
from gridlake.project import alerts, models
from gridlake.project.definition import Project
from gridlake.project.recording import Recorder

HOST = "127.0.0.1"
_START_SECONDS = 180


@dataclass(frozen=True)
class Access:
    """What a client needs to use a server on loopback."""

    port: int
    password: str = field(repr=False)  # with a user's name before it, as Prefect takes it

    @property
    def address(self) -> str:
        """The URL of the server, and of its UI."""
        return f"http://{HOST}:{self.port}"

    @property
    def api(self) -> str:
        """The URL of its API."""
        return f"{self.address}/api"

    @property
    def settings(self) -> dict[str, str]:
        """The settings with which Prefect's client uses this server."""
        return {"PREFECT_API_URL": self.api, "PREFECT_API_AUTH_STRING": self.password}


@dataclass(frozen=True)
class Server(Access):
    """A server that this process has started."""

    process: "Popen[bytes]"
    log: Path


def home(lake: Lake) -> Path:
    """Return the folder in which a lake's server keeps its state."""
    return lake.root / ".prefect"


def password_file(lake: Lake) -> Path:
    """Return the path of the file with the password of the server that `serve` starts."""
    return home(lake) / "password"


def _port_file(lake: Lake) -> Path:
    return home(lake) / "port"


def _new_password() -> str:
    return f"gridlake:{secrets.token_urlsafe(24)}"


def _kept_password(path: Path) -> str:
    """Return the password in a file. Write a new one if there is none, or others have access."""
    with suppress(OSError):
        status = path.stat()
        kept = path.read_text().strip()
        if kept and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return kept
    path.unlink(missing_ok=True)
    password = _new_password()
    write_private(path, f"{password}\n")
    return password


def write_private(path: Path, text: str) -> None:
    """Write a new file that only the user can read."""
    with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
        file.write(text)


def _is_up(port: int) -> bool:
    """Whether a Prefect server on a port of loopback passes its health check."""
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def free_port(wanted: int) -> int:
    """Return the wanted port once it is free, or for 0 any free one. Raises ServiceError."""
    deadline = time.monotonic() + 3  # a server whose parent was just killed is still leaving
    while True:
        try:
            with socket.create_server((HOST, wanted)) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            if time.monotonic() > deadline:
                raise ServiceError(
                    f"cannot listen on {HOST}:{wanted} ({os.strerror(error.errno or 0)}); "
                    "give another --port, or set PREFECT_API_URL to use a server that is running"
                ) from error
            time.sleep(0.2)


def _environment(folder: Path, access: Access, serving: bool) -> dict[str, str]:
    """Return the environment of a server's process. The user's own overrules only `defaults`."""
    defaults = {
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
        # It takes seconds, and only the UI has a use for them.
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(serving),
        # Months of ticks would otherwise fill the disk.
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(14 * 86_400),
    }
    return {
        **defaults,
        **os.environ,
        "PREFECT_HOME": str(folder),
        # Relative, because a URL cannot hold every character that the lake's path can.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
        **access.settings,
        "PREFECT_SERVER_API_AUTH_STRING": access.password,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": access.address,
        "PREFECT_SERVER_API_HOST": HOST,
        "PREFECT_SERVER_API_PORT": str(access.port),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_ENABLED": str(serving),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }


def _prepare_database(folder: Path) -> Path:
    """Drop the half-made database of a first start that was killed.

    Returns the path of the file that marks a first start, to be deleted once the server is up.
    """
    unfinished = folder / "gridlake-first-start"
    if unfinished.exists():
        for ending in ("", "-wal", "-shm", "-journal"):
            (folder / f"prefect.db{ending}").unlink(missing_ok=True)
    elif not (folder / "prefect.db").exists():
        unfinished.touch()
    return unfinished


def _server_command(port: int, serving: bool) -> list[str]:
    command = [sys.executable, "-m", "prefect", "server", "start", "--analytics-off"]
    command += ["--host", HOST, "--port", str(port)]
    if not serving:
        command += ["--no-scheduler", "--no-late-runs", "--no-ui"]
    return command


def _wait_until_up(server: Server) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _is_up(server.port):
        if server.process.poll() is not None or time.monotonic() > deadline:
            raise ServiceError(f"the Prefect server did not start; see {server.log}")
        time.sleep(0.1)


@contextmanager
def running_server(lake: Lake, port: int, serving: bool) -> Iterator[Server]:
    """Run a server while the block lasts. Port 0 is any. Only `serving` has a UI and schedules."""
    folder = home(lake)
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        with lake.lock("prefect-start"):  # first starts race in the migrations
            first_start_marker = _prepare_database(folder)
            port = free_port(port)
            log = folder / "server.log"
            output = stack.enter_context(log.open("wb"))
            password = _kept_password(password_file(lake)) if serving else _new_password()
            command = _server_command(port, serving)
            environment = _environment(folder, Access(port, password), serving)
            process = stack.enter_context(
                tethered(command, environment, grace=0.4, cwd=folder, output=output)
            )
            server = Server(port, password, process, log)
            _wait_until_up(server)
            first_start_marker.unlink(missing_ok=True)
        yield server


def server_in_use(lake: Lake) -> Access | None:
    """Return the access to the server that `gridlake serve` is running on this lake, if it is."""
    with lake.lock("serve", wait=False) as is_idle:
        if is_idle or not _port_file(lake).exists():
            return None
        port = int(_port_file(lake).read_text() or 0)
    if not port or not _is_up(port):
        return None
    try:
        return Access(port, password_file(lake).read_text().strip())
    except OSError as error:
        raise ServiceError(
            f"cannot read the password of the server on this lake ({error.strerror}); run this as "
            "the user of `gridlake serve`, or set PREFECT_API_URL and PREFECT_API_AUTH_STRING"
        ) from error


def serve(project: Project, lake: Lake, port: int) -> NoReturn:
    """Serve until interrupted, or until a child process ends."""
    alerts.require_usable_urls(project.notify)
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


def _prepare_lake(project: Project, lake: Lake) -> None:
    """Record the project in the lake, and publish its models, before any job runs."""
    Recorder(project).declare()
    catalog.refresh(lake)
    for note in project.notes:
        tell("note", note)
    if project.models:
        for error in models.publish(lake, project.folders, project.memory).errors.values():
            tell("error", error)


def _start_own_server(lake: Lake, port: int, stack: ExitStack) -> Server:
    """Start a server that lasts until `stack` closes, and print how to use its UI."""
    print("Starting a Prefect server...", flush=True)
    address.bypass_proxy(HOST)
    server = stack.enter_context(running_server(lake, port, serving=True))
    _port_file(lake).write_text(str(server.port))
    print(f"Prefect UI: {server.address}", flush=True)
    path = shlex.quote(str(password_file(lake)))
    print(printable(f"To sign in, paste the line that this prints: cat {path}"), flush=True)
    return server


def _serve(project: Project, lake: Lake, port: int, stack: ExitStack) -> NoReturn:
    """Start any server and the schedules' process. Raise ServiceError once either has ended."""
    _prepare_lake(project, lake)
    _port_file(lake).unlink(missing_ok=True)
    own_server = None
    settings = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR"}
    if url := address.configured_url():
        settings |= address.as_settings(url)
        print(f"Using the Prefect server at {without_credentials(url)}", flush=True)
    else:
        own_server = _start_own_server(lake, port, stack)
        settings |= own_server.settings
        settings["PREFECT_HOME"] = str(home(lake))
    command = [sys.executable, "-P", "-m", "gridlake.flows.schedules", str(project.config)]
    command += [str(lake.root), "own" if own_server else "shared"]
    grace = 0.4 if own_server else 5
    runner = stack.enter_context(tethered(command, {**os.environ, **settings}, grace))
    while runner.poll() is None:
        if own_server and own_server.process.poll() is not None:
            raise ServiceError(f"the Prefect server has stopped; see {own_server.log}")
        time.sleep(0.2)
    raise ServiceError("the process that runs the schedules has stopped")
