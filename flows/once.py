"""Running jobs as flows, for a one-off command."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from gridlake.errors import optional
from gridlake.flows.parameters import parameters_of
from gridlake.flows.pipelines import caller, flow_of
from gridlake.lake.store import Lake
from gridlake.results import Failure, Outcome
from gridlake.runner.observer import Observer, Observers
from gridlake.runner.request import JobInputs
from gridlake.services.one_off import some_server

_PARAMETER_BYTES = 400_000  # Prefect takes 512 KiB of parameters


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


class _Collector(Observer):
    def __init__(self) -> None:
        self.outcomes: list[Outcome] = []

    def finished(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)


def run_flows(jobs: Sequence[JobInputs], lake: Lake, observer: Observer) -> list[Outcome]:
    if any(job.request.settings.dask for job in jobs):
        optional("prefect_dask", "dask", "--dask")
    collector = _Collector()
    with ExitStack() as stack:
        stack.callback(caller.reset, caller.set(Observers(collector, observer)))
        stack.enter_context(some_server(lake))
        for job in jobs:
            request = job.request
            # To tell which inputs are missing, one flow run must see all of the job's paths.
            for portion in [job.paths] if request.settings.on_missing else _portions(job.paths):
                try:
                    flow_of(request.pipeline.name)(**parameters_of(request, portion, lake.root))
                except Exception as error:
                    # A flow fails with an input's error, which has been reported as its outcome.
                    failures = (each for each in collector.outcomes if isinstance(each, Failure))
                    if not any(failure.error is error for failure in failures):
                        raise
    return collector.outcomes
