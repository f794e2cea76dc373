"""Bands and small inputs as Prefect tasks on a Dask cluster, which shares the lake's folder."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.settings import PREFECT_API_URL, temporary_settings

from gridlake import machine
from gridlake._version import VERSION
from gridlake.errors import ServiceError, optional
from gridlake.flows.server import HOST, free_port
from gridlake.flows.tasks import TaskExecutor, named_task
from gridlake.flows.tether import tethered
from gridlake.lake.store import Lake
from gridlake.options import Settings
from gridlake.runner.run import Run
from gridlake.runner.steps import Facts, Item, Observer, Step, Value
from gridlake.threads import checkpoint

_START_SECONDS = 60  # for a new process to import Dask, Prefect and the engines


def _whole_input(run: Run[Any], steps: Sequence[Step]) -> Facts:
    return TaskExecutor().perform(run, steps, alone=True)


@dataclass
class DaskExecutor(TaskExecutor):
    runner: Any = None
    patience: float = 0
    workers: dict[str, Any] = field(default_factory=dict)

    def lanes(self) -> int:
        return 2 * sum(int(worker["nthreads"]) for worker in self.workers.values())

    def _wait(self, future: Any) -> Any:
        """A task's result. Dask itself would wait for ever if all its workers had gone."""
        client, alone_since = self.runner.client, None
        try:
            while not future.wrapped_future.done():
                checkpoint()
                try:
                    future.wrapped_future.exception(timeout=0.5)
                except TimeoutError:
                    alone_since = None if client.nthreads() else alone_since or time.monotonic()
                    if alone_since and time.monotonic() - alone_since > self.patience:
                        raise ServiceError("the Dask cluster has lost all its workers") from None
            state = future.wrapped_future.result()
        except ServiceError:
            raise
        except (Exception, CancelledError) as error:
            raise ServiceError(f"the Dask cluster failed: {error!r}") from error
        return state.result()

    def _results(self, name: str, works: dict[str, Callable[[], Value]]) -> Iterator[Value]:
        futures = [
            self.runner.submit(named_task(name, about), {"work": work})
            for about, work in works.items()
        ]
        try:
            for future in futures:
                yield self._wait(future)
        finally:
            if left := [each.wrapped_future for each in futures if not each.wrapped_future.done()]:
                self.runner.client.cancel(left)

    def each(
        self,
        run: Run[Any],
        name: str,
        work: Callable[[Run[Any], Item], Value],
        bands: Sequence[Item],
    ) -> list[Value]:
        works: dict[str, Callable[[], Value]] = {
            f"{run.input} ({number} of {len(bands)})": partial(work, run, band)
            for number, band in enumerate(bands, 1)
        }
        return self.gathered(run, name, self._results(f"{name} band", works), len(bands))

    def perform(self, run: Run[Any], steps: Sequence[Step], alone: bool) -> Facts:
        # Half of a worker's memory is left to Dask, Prefect and the libraries.
        shares = [
            worker["memory_limit"] // worker["nthreads"] // 2 * run.threads
            for worker in self.workers.values()
            if worker["memory_limit"]
        ]
        run = replace(run, memory=min([run.memory, *shares]))
        if alone:
            return super().perform(run, steps, alone)
        # Workers see the lake, and need not see the inputs.
        run = replace(run, source=run.source.copied_to(run.folder / "input"))
        [facts] = self._results("input", {run.input: partial(_whole_input, run, steps)})
        return facts


def _problem(token: str, version: str, api: str) -> str | None:
    """On a worker: what keeps it from working for us, if anything."""
    if version != VERSION:
        return f"has gridlake {VERSION}, not {version}"
    try:
        Path(token).open("r+").close()
    except OSError as error:
        return f"cannot see and write the lake at the same path ({error.strerror})"
    with temporary_settings({PREFECT_API_URL: api}), get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            return f"cannot reach Prefect at {api}; set PREFECT_API_URL to a server that it can"
    return None


def _check_workers(client: Any, lake: Lake) -> None:
    with lake.workspace() as folder, get_client(sync_client=True) as prefect:
        (token := folder / "token").touch()
        try:
            problems = client.run(
                _problem, str(token), VERSION, str(prefect.api_url), callback_timeout=_START_SECONDS
            )
        except Exception as error:
            raise ServiceError(
                f"the Dask workers cannot run gridlake; is it installed there? ({error!r})"
            ) from error
    for worker, problem in problems.items():
        if problem:
            raise ServiceError(f"the Dask worker {worker} {problem}: {lake.root}")


@contextmanager
def _local_cluster(lake: Lake) -> Iterator[str]:
    """A scheduler and a worker for each core, on loopback. Gives the scheduler's address."""
    port = free_port(0)
    address = f"tcp://{HOST}:{port}"
    private = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    workers = ["--nworkers", str(machine.cores()), "--nthreads", "1", "--memory-limit", "0"]
    with ExitStack() as stack:
        folder = stack.enter_context(lake.workspace())
        log = stack.enter_context((lake.root / ".dask.log").open("wb"))
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder)}
        for arguments in (["scheduler", "--port", str(port)], ["worker", address, *workers]):
            command = [sys.executable, "-P", "-m", "dask", *arguments, *private]
            stack.enter_context(tethered(command, environment, grace=0.1, output=log))
        yield address


@contextmanager
def on_cluster(settings: Settings, lake: Lake, observer: Observer) -> Iterator[DaskExecutor]:
    prefect_dask = optional("prefect_dask", "dask", "--dask")
    address, patience, workers = settings.dask, settings.dask_timeout, 1
    with ExitStack() as stack:
        if address == "local":
            address = stack.enter_context(_local_cluster(lake))
            patience, workers = max(patience, _START_SECONDS), machine.cores()
        runner = prefect_dask.DaskTaskRunner(address=address, client_kwargs={"timeout": patience})
        try:
            client = stack.enter_context(runner).client
        except (OSError, ValueError, RuntimeError) as error:
            raise ServiceError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            client.wait_for_workers(workers, timeout=patience)
        except TimeoutError as error:
            raise ServiceError(f"the Dask cluster has no workers after {patience} s") from error
        _check_workers(client, lake)
        yield DaskExecutor(observer, runner, patience, client.scheduler_info(-1)["workers"])
