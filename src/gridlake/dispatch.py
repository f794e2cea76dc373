"""Choosing between this process and Prefect."""

import os
from collections.abc import Sequence

from gridlake.lake.store import Lake
from gridlake.results import Outcome
from gridlake.runner.batch import run_batch
from gridlake.runner.request import Order, Request
from gridlake.runner.steps import Executor, Observer


def _needs_prefect(request: Request) -> bool:
    settings = request.settings
    return bool(settings.prefect or settings.dask or os.environ.get("PREFECT_API_URL"))


def execute(orders: Sequence[Order], lake: Lake, observer: Observer) -> list[Outcome]:
    if any(_needs_prefect(request) for request, _ in orders):
        from gridlake.flows.once import run_flows  # importing Prefect takes seconds

        return run_flows(orders, lake, observer)
    executor = Executor(observer)
    return [each for request, paths in orders for each in run_batch(request, paths, lake, executor)]
