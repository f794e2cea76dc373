"""A Prefect server for a one-off command: the one that is set, that of `serve`, or a new one."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect import get_client
from prefect.client.schemas.sorting import TaskRunSort
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

from gridlake.errors import ServiceError
from gridlake.lake.store import Lake
from gridlake.services import server
from gridlake.services.serve import port_in_use

_RECORDING_SECONDS = 1.5  # the server writes task runs in batches, a second apart


def require_server() -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ServiceError(
                f"cannot reach the Prefect server at {client.api_url} ({error}); "
                "start it, or unset PREFECT_API_URL"
            )


@contextmanager
def some_server(lake: Lake) -> Iterator[None]:
    with ExitStack() as stack:
        own = None
        if not (address := os.environ.get("PREFECT_API_URL")):
            if not (port := port_in_use(lake)):
                own = stack.enter_context(server.started(lake, 0, serving=False))
                port = own.port
            address = f"http://{server.HOST}:{port}/api"
        stack.enter_context(temporary_settings({PREFECT_API_URL: address}))
        require_server()
        try:
            yield
        except Exception:
            _finish_reporting(own)
            raise
        _finish_reporting(own)


def _finish_reporting(own: server.Server | None) -> None:
    """Keep our own server until it has stored the last task run."""
    if own is None:
        return
    APILogWorker.drain_all()
    EventsWorker.drain_all()
    latest = TaskRunSort.EXPECTED_START_TIME_DESC
    with get_client(sync_client=True) as client:
        seen = None
        for _ in range(10):
            now = [(run.id, run.state_id) for run in client.read_task_runs(sort=latest, limit=20)]
            if now == seen:
                return
            seen = now
            time.sleep(_RECORDING_SECONDS)
