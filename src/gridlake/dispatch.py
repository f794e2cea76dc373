"""Choosing between this process and Prefect."""

from collections.abc import Sequence

from gridlake.lake.store import Lake
from gridlake.results import Outcome
from gridlake.runner import groups
from gridlake.runner.batch import run_batch
from gridlake.runner.executor import Executor
from gridlake.runner.observer import Observer
from gridlake.runner.request import JobInputs
from gridlake.services import address


def _needs_prefect(job: JobInputs) -> bool:
    settings = job.request.settings
    return bool(settings.prefect or settings.dask or address.configured())


def execute(jobs: Sequence[JobInputs], lake: Lake, observer: Observer) -> list[Outcome]:
    if any(map(_needs_prefect, jobs)):
        from gridlake.flows.once import run_flows  # importing Prefect takes seconds

        return run_flows(jobs, lake, observer)
    executor = Executor(observer)
    with groups.InLots() as process:
        return [each for job in jobs for each in run_batch(job, lake, executor, process)]
