"""A Prefect server on loopback, with its state in the lake; and `serve`, which keeps one alive."""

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
    port: int
    password: str = field(repr=False)  # with a user's name before it, as Prefect takes it

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def api(self) -> str:
        return f"{self.address}/api"

    @property
    def settings(self) -> dict[str, str]:
        """Those with which Prefect's client uses this server."""
        return {"PREFECT_API_URL": self.api, "PREFECT_API_AUTH_STRING": self.password}


@dataclass(frozen=True)
class Server(Access):
    process: "Popen[bytes]"
    log: Path


def home(lake: Lake) -> Path:
    return lake.root / ".prefect"


def password_file(lake: Lake) -> Path:
    return home(lake) / "password"


def _new_password() -> str:
    return f"gridlake:{secrets.token_urlsafe(24)}"


def _kept_password(path: Path) -> str:
    """The same from one start to the next, unless others have been able to read it."""
    with suppress(OSError):
        status, kept = path.stat(), path.read_text().strip()
        if kept and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return kept
    path.unlink(missing_ok=True)
    write_private(path, f"{(password := _new_password())}\n")
    return password


def write_private(path: Path, text: str) -> None:
    """A new file that only the user can read."""
    with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
        file.write(text)


def answers(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=5)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def free_port(wanted: int) -> int:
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
    """Drop the half-made database of a first start that was killed. Gives that start's marker."""
    unfinished = folder / "gridlake-first-start"
    if unfinished.exists():
        for ending in ("", "-wal", "-shm", "-journal"):
            (folder / f"prefect.db{ending}").unlink(missing_ok=True)
    elif not (folder / "prefect.db").exists():
        unfinished.touch()
    return unfinished


@contextmanager
def started(lake: Lake, port: int, serving: bool) -> Iterator[Server]:
    """Run a server while the block lasts. Port 0 is any. Only `serving` has a UI and schedules."""
    folder = home(lake)
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        with lake.lock("prefect-start"):  # first starts race in the migrations
            unfinished = _prepare_database(folder)
            port = free_port(port)
            command = [sys.executable, "-m", "prefect", "server", "start", "--analytics-off"]
            command += ["--host", HOST, "--port", str(port)]
            command += [] if serving else ["--no-scheduler", "--no-late-runs", "--no-ui"]
            log = folder / "server.log"
            output = stack.enter_context(log.open("wb"))
            password = _kept_password(password_file(lake)) if serving else _new_password()
            environment = _environment(folder, Access(port, password), serving)
            process = stack.enter_context(tethered(command, environment, 0.4, folder, output))
            deadline = time.monotonic() + _START_SECONDS
            while not answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ServiceError(f"the Prefect server did not start; see {log}")
                time.sleep(0.1)
            unfinished.unlink(missing_ok=True)
        yield Server(port, password, process, log)


def server_in_use(lake: Lake) -> Access | None:
    """The server that `gridlake serve` is running on this lake, if it is."""
    with lake.lock("serve", wait=False) as idle:
        noted = home(lake) / "port"
        port = None if idle or not noted.exists() else int(noted.read_text() or 0)
    if not port or not answers(port):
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
        tell("note", note)
    if project.models:
        for error in models.publish(lake, project.folders, project.memory).errors.values():
            tell("error", error)
    noted = home(lake) / "port"
    noted.unlink(missing_ok=True)
    own, settings = None, {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR"}
    if url := address.configured():
        settings |= address.as_settings(url)
        print(f"Using the Prefect server at {without_credentials(url)}", flush=True)
    else:
        print("Starting a Prefect server...", flush=True)
        address.bypass_proxy(HOST)
        own = stack.enter_context(started(lake, port, serving=True))
        noted.write_text(str(own.port))
        settings |= own.settings
        settings["PREFECT_HOME"] = str(home(lake))
        print(f"Prefect UI: {own.address}", flush=True)
        password = shlex.quote(str(password_file(lake)))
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
