"""Running flows for a one-off command, on a server of our own if none is set."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from prefect import get_client
from prefect.client.schemas.sorting import TaskRunSort
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

from gridlake.errors import ServiceError, optional
from gridlake.flows import server
from gridlake.flows.pipelines import flow_of, parameters_of, watcher
from gridlake.flows.serve import port_in_use
from gridlake.lake.store import Lake
from gridlake.results import Failure, Outcome
from gridlake.runner.request import Order
from gridlake.runner.steps import Observer

_PARAMETER_BYTES = 400_000  # Prefect takes 512 KiB of parameters
_RECORDING_SECONDS = 1.5  # the server writes task runs in batches, a second apart


def require_server() -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ServiceError(
                f"cannot reach the Prefect server at {client.api_url} ({error}); "
                "start it, or unset PREFECT_API_URL"
            )


@contextmanager
def _some_server(lake: Lake) -> Iterator[None]:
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


def _portions(paths: Sequence[str]) -> Iterator[list[str]]:
    portion: list[str] = []
    size = 0
    for path in paths:
        if size > _PARAMETER_BYTES:
            yield portion
            portion, size = [], 0
        portion.append(path)
        size += len(json.dumps(path)) + 2
    yield portion


@dataclass
class _Collector(Observer):
    also: Observer
    outcomes: list[Outcome] = field(default_factory=list)

    def found(self, inputs: int) -> None:
        self.also.found(inputs)

    def progress(self, input: str, step: str, done: int, total: int) -> None:
        self.also.progress(input, step, done, total)

    def finished(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.also.finished(outcome)


def run_flows(orders: Sequence[Order], lake: Lake, observer: Observer) -> list[Outcome]:
    if any(request.settings.dask for request, _ in orders):
        optional("prefect_dask", "dask", "--dask")
    collector = _Collector(observer)
    with ExitStack() as stack:
        stack.callback(watcher.reset, watcher.set(collector))
        stack.enter_context(_some_server(lake))
        for request, paths in orders:
            for portion in _portions(paths):
                try:
                    flow_of(request)(**parameters_of(request, portion, lake.root))
                except Exception as error:
                    # A flow fails with an input's error, which has been reported as its outcome.
                    failures = (each for each in collector.outcomes if isinstance(each, Failure))
                    if not any(failure.error is error for failure in failures):
                        raise
    return collector.outcomes
