"""A Prefect server for a one-off command: the one that is set, that of `serve`, or a new one."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from httpx import HTTPError, HTTPStatusError
from prefect import get_client
from prefect.client.schemas.sorting import TaskRunSort
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from gridlake.base.errors import ServiceError
from gridlake.flows.prefect import address, server
from gridlake.flows.prefect.server import server_in_use
from gridlake.lake.store import Lake

_RECORDING_SECONDS = 1.5  # the server writes task runs in batches, a second apart
_SETTINGS = {"PREFECT_API_URL": PREFECT_API_URL, "PREFECT_API_AUTH_STRING": PREFECT_API_AUTH_STRING}


def refusal(error: BaseException) -> ServiceError:
    """What went wrong with a request to Prefect's server, and what to do about it."""
    url, cause = PREFECT_API_URL.value(), error
    while cause.__cause__ and not isinstance(cause, HTTPStatusError):
        cause = cause.__cause__
    if not isinstance(cause, HTTPStatusError):
        hint = "start it, or set PREFECT_API_URL to nothing, so that none is used"
        return ServiceError(f"cannot reach the Prefect server at {url} ({error}); {hint}")
    status = f"{cause.response.status_code} {cause.response.reason_phrase}"
    if cause.response.status_code in (401, 403):
        status += "; set PREFECT_API_AUTH_STRING, or log in with `prefect cloud login`"
    return ServiceError(f"the Prefect server at {url} answered {status}")


def require_server() -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise refusal(error) from error
        try:
            client.read_flows(limit=1)  # unlike the health check, this needs credentials
        except HTTPError as error:
            raise refusal(error) from error


@contextmanager
def some_server(lake: Lake) -> Iterator[None]:
    with ExitStack() as stack:
        own = None
        if url := address.configured():
            settings = address.as_settings(url)
        else:
            address.bypass_proxy(server.HOST)
            if not (access := server_in_use(lake)):
                access = own = stack.enter_context(server.started(lake, 0, serving=False))
            settings = access.settings
        stack.enter_context(
            temporary_settings({_SETTINGS[name]: value for name, value in settings.items()})
        )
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
