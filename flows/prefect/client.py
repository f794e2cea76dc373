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


def as_service_error(error: BaseException) -> ServiceError:
    """Return an error that says why a request to Prefect's server failed, and what to do."""
    url = PREFECT_API_URL.value()
    cause = error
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
    """Raise ServiceError unless Prefect's server answers, and accepts our credentials."""
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise as_service_error(error) from error
        try:
            client.read_flows(limit=1)  # unlike the health check, this needs credentials
        except HTTPError as error:
            raise as_service_error(error) from error


@contextmanager
def using_a_server(lake: Lake) -> Iterator[None]:
    """Point Prefect at a server while the block lasts, and start one if there is none."""
    with ExitStack() as stack:
        own_server = None
        if url := address.configured_url():
            settings = address.as_settings(url)
        else:
            address.bypass_proxy(server.HOST)
            access = server_in_use(lake)
            if not access:
                own_server = stack.enter_context(server.running_server(lake, port=0, serving=False))
                access = own_server
            settings = access.settings
        stack.enter_context(
            temporary_settings({_SETTINGS[name]: value for name, value in settings.items()})
        )
        require_server()
        try:
            yield
        except Exception:
            _finish_reporting(own_server)
            raise
        _finish_reporting(own_server)


def _finish_reporting(own_server: server.Server | None) -> None:
    """Wait until a server that we have started has stored the last task run."""
    if own_server is None:
        return
    APILogWorker.drain_all()
    EventsWorker.drain_all()
    latest = TaskRunSort.EXPECTED_START_TIME_DESC
    with get_client(sync_client=True) as client:
        previous_states = None
        for _ in range(10):
            task_runs = client.read_task_runs(sort=latest, limit=20)
            states = [(run.id, run.state_id) for run in task_runs]
            if states == previous_states:
                return
            previous_states = states
            time.sleep(_RECORDING_SECONDS)
