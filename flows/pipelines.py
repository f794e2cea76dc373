"""The flows. Each runs a pipeline on a batch of inputs, with a task for each step of each input."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import fields
from pathlib import Path
from typing import Any

from prefect import Flow, flow, get_run_logger
from prefect.states import Completed, Failed

from gridlake.errors import GridlakeError
from gridlake.flows.cluster import on_cluster
from gridlake.flows.summary import Logged, is_failure, publish_summary
from gridlake.flows.tasks import TaskExecutor
from gridlake.lake.manifest import digest
from gridlake.lake.store import Lake
from gridlake.results import Failure
from gridlake.runner.batch import run_batch
from gridlake.runner.request import Request
from gridlake.runner.steps import Executor, Observer

Inputs = str | Path | list[str | Path]
Value = str | int | float | None

watcher: ContextVar[Observer | None] = ContextVar("watcher", default=None)
"""Whoever started the flow in this process, and wants its outcomes as they come."""


def _batch(request: Request, inputs: Inputs, lake: Lake, unattended: bool) -> Any:
    observer = Logged(get_run_logger(), unattended, watcher.get() or Observer())
    with ExitStack() as stack:
        turn = f"job-{digest(request.pipeline.name, request.job)}"
        if unattended and not stack.enter_context(lake.lock(turn, wait=False)):
            return Completed(name="Skipped", message="the job's last run is still going", data=[])
        executor: Executor = TaskExecutor(observer)
        if request.settings.dask:
            executor = stack.enter_context(on_cluster(request.settings, lake, observer))
        paths = [str(path) for path in (inputs if isinstance(inputs, list) else [inputs])]
        outcomes = run_batch(request, paths, lake, executor)
    counts = publish_summary(request.job, outcomes, unattended)
    get_run_logger().info("%s", counts)
    for outcome in outcomes:
        if isinstance(outcome, Failure) and is_failure(outcome, unattended):
            return Failed(message=f"{counts}. {outcome.error}", data=outcome.error)
    return outcomes


def _run(
    pipeline: str,
    inputs: Inputs,
    lake: str | Path | None,
    job: str | None,
    settings: dict[str, Any] | None,
    unattended: bool,
    **options: Any,
) -> Any:
    try:
        request = Request.of(pipeline, job, {**options, **(settings or {})})
        return _batch(request, inputs, Lake.create(lake), unattended)
    except GridlakeError as error:
        Logged(get_run_logger(), unattended, Observer()).say(
            f"{job or pipeline}: error: {error}", logging.ERROR
        )
        return Failed(message=str(error), data=error)


@flow(name="gridlake-peel", persist_result=False)
def peel_flow(
    inputs: Inputs,
    lake: str | Path | None = None,
    job: str | None = None,
    occupied: Value = None,
    threshold: int = 4,
    neighbours: int = 8,
    input_format: str = "auto",
    band: int | None = None,
    settings: dict[str, Any] | None = None,
    unattended: bool = False,
) -> Any:
    """Peel cells with few neighbours from each grid, round by round."""
    return _run("peel", **locals())


@flow(name="gridlake-regions", persist_result=False)
def regions_flow(
    inputs: Inputs,
    lake: str | Path | None = None,
    job: str | None = None,
    connectivity: int = 4,
    nodata: Value = None,
    input_format: str = "auto",
    band: int | None = None,
    settings: dict[str, Any] | None = None,
    unattended: bool = False,
) -> Any:
    """Label the regions of each grid and measure them."""
    return _run("regions", **locals())


@flow(name="gridlake-bingo", persist_result=False)
def bingo_flow(
    inputs: Inputs,
    lake: str | Path | None = None,
    job: str | None = None,
    win: str | list[str] = "rows,columns",
    masks: str | Path | None = None,
    need: int = 1,
    input_format: str = "auto",
    settings: dict[str, Any] | None = None,
    unattended: bool = False,
) -> Any:
    """Settle each file's boards over its draw order."""
    return _run("bingo", **locals())


def flow_of(request: Request) -> Flow[..., Any]:
    found: Flow[..., Any] = globals()[f"{request.pipeline.name}_flow"]
    return found


def parameters_of(request: Request, paths: Sequence[str], lake: Path) -> dict[str, Any]:
    own = {field.name for field in fields(request.options)}
    options = {key: value for key, value in request.keys.items() if key in own}
    settings = {key: value for key, value in request.keys.items() if key not in own}
    where = {"inputs": list(paths), "lake": str(lake), "job": request.job}
    return {**where, **options, "settings": settings}
