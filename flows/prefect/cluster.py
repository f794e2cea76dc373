"""Bands and small inputs as Prefect tasks on a Dask cluster, which shares the lake's folder.

A band is some rows or boards of one input. `connected` reaches the cluster and checks it, and
`DaskExecutor` sends it the work.
"""

import os
import platform
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

from gridlake._version import VERSION
from gridlake.base import machine
from gridlake.base.errors import ServiceError, optional
from gridlake.base.threads import checkpoint
from gridlake.engine.attempts import as_gridlake_error
from gridlake.engine.run import Run
from gridlake.engine.saved import Saved
from gridlake.flows.executor import Batch, Item, Prepare, Value
from gridlake.flows.prefect.client import require_server
from gridlake.flows.prefect.server import HOST, free_port, write_private
from gridlake.flows.prefect.tasks import TaskExecutor, named_task
from gridlake.flows.prefect.tether import tethered
from gridlake.lake.store import Lake
from gridlake.spec.options import Settings

_EXTRAS = {"dask": "prefect_dask", "geo": "rasterio"}
_START_SECONDS = 60  # for a new process to import Dask, Prefect and the engines


@dataclass(frozen=True)
class Cluster:
    """A Dask cluster that has been reached and checked."""

    runner: Any  # prefect-dask's task runner
    timeout: float  # seconds to wait while there is no worker
    workers: list[dict[str, Any]]  # as the scheduler describes them
    reads_rasters: bool  # every worker has the extra `geo`


def _installed() -> dict[str, Any]:
    """Return the versions and the extras of this process. Each of the cluster's runs it too."""
    return {
        "Python": ".".join(platform.python_version_tuple()[:2]),
        "gridlake": VERSION,
        "extras": [extra for extra, module in _EXTRAS.items() if find_spec(module)],
    }


def _access_problem(token: str, api: str, password: str | None) -> str | None:
    """Return what keeps a worker from the lake or from Prefect, if anything. It runs there.

    `token` is the path of a file in the lake.
    """
    try:
        Path(token).open("r+").close()
    except OSError as error:
        return f"cannot see and write the lake at the same path ({error.strerror})"
    try:
        with temporary_settings({PREFECT_API_URL: api, PREFECT_API_AUTH_STRING: password}):
            require_server()
    except ServiceError as error:
        return f"cannot use Prefect; give it a server that it can ({error})"
    return None


def _check_versions(client: Any) -> bool:
    """Raise ServiceError unless the cluster has our versions, and the extra `dask`.

    Returns whether every worker also has the extra `geo`.
    """
    try:
        workers = client.run(_installed, callback_timeout=_START_SECONDS)
        scheduler = client.run_on_scheduler(_installed)  # it unpacks each task too
    except Exception as error:
        raise ServiceError(
            f"the Dask cluster cannot run gridlake {VERSION}; is it installed there? ({error!r})"
        ) from error
    ours = _installed()
    places = {"scheduler": scheduler}
    places |= {f"worker {name}": worker for name, worker in workers.items()}
    for place, theirs in places.items():
        for what in ("Python", "gridlake"):
            if theirs[what] != ours[what]:
                raise ServiceError(f"the Dask {place} has {what} {theirs[what]}, not {ours[what]}")
        if "dask" not in theirs["extras"]:
            hint = 'in a clone of gridlake there, run: pip install ".[dask]"'
            raise ServiceError(f"the Dask {place} lacks the extra 'dask'; {hint}")
    return all("geo" in installed["extras"] for installed in workers.values())


def _check_access(client: Any, lake: Lake) -> None:
    """Raise ServiceError unless every worker can write in the lake and use Prefect's server."""
    with lake.workspace() as folder, get_client(sync_client=True) as prefect:
        token = folder / "token"
        token.touch()
        api = str(prefect.api_url)
        password = PREFECT_API_AUTH_STRING.value()
        problems = client.run(_access_problem, str(token), api, password)
    for worker, problem in problems.items():
        if problem:
            raise ServiceError(f"the Dask worker {worker} {problem}: {lake.root}")


@contextmanager
def _local_cluster(lake: Lake, security: Any) -> Iterator[str]:
    """Run a scheduler, and a worker for each core, on loopback. Yield the scheduler's address.

    Dask runs whatever it is sent, so they talk only to those who have the key of `security`.
    """
    port = free_port(0)
    address = f"tls://{HOST}:{port}"
    private = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    workers = ["--nworkers", str(machine.cores()), "--nthreads", "1", "--memory-limit", "0"]
    with ExitStack() as stack:
        folder = stack.enter_context(lake.workspace())
        log = stack.enter_context((lake.root / ".dask.log").open("wb"))
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder)}
        for kind in ("SCHEDULER", "WORKER"):  # no pages, which would need no key
            environment[f"DASK_DISTRIBUTED__{kind}__HTTP__ROUTES"] = "[]"
        key = folder / "key.pem"
        write_private(key, security.tls_client_key + security.tls_client_cert)
        private += ["--protocol", "tls", "--tls-ca-file", str(key), "--tls-cert", str(key)]
        for arguments in (["scheduler", "--port", str(port)], ["worker", address, *workers]):
            command = [sys.executable, "-P", "-m", "dask", *arguments, *private]
            stack.enter_context(tethered(command, environment, grace=0.1, output=log))
        yield address


@contextmanager
def connected(settings: Settings, lake: Lake) -> Iterator[Cluster]:
    """Connect to the cluster of `--dask`, or start a local one, and check that it can work."""
    prefect_dask = optional("prefect_dask", "dask", "--dask")
    address = settings.dask
    timeout = settings.dask_timeout
    least_workers = 1
    client_kwargs = {}
    with ExitStack() as stack:
        if address == "local":
            distributed = optional("distributed", "dask", "--dask")
            client_kwargs["security"] = distributed.Security.temporary()
            address = stack.enter_context(_local_cluster(lake, client_kwargs["security"]))
            timeout = max(timeout, _START_SECONDS)
            least_workers = machine.cores()
        runner = prefect_dask.DaskTaskRunner(
            address=address, client_kwargs={"timeout": timeout, **client_kwargs}
        )
        try:
            client = stack.enter_context(runner).client
        except (OSError, ValueError, RuntimeError) as error:
            raise ServiceError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        try:
            client.wait_for_workers(least_workers, timeout=timeout)
        except TimeoutError as error:
            raise ServiceError(f"the Dask cluster has no workers after {timeout} s") from error
        reads_rasters = _check_versions(client)
        _check_access(client, lake)
        workers = list(client.scheduler_info(-1)["workers"].values())
        yield Cluster(runner, timeout, workers, reads_rasters)


def _on_band(work: Saved[Callable[[Item], Value]], band: Item) -> Value:
    return work.load()(band)


@dataclass(kw_only=True)
class DaskExecutor(TaskExecutor):
    """Makes a task of each step, and sends bands and small inputs to the cluster's workers."""

    cluster: Cluster

    def _concurrency(self) -> int:
        return 2 * sum(int(worker["nthreads"]) for worker in self.cluster.workers)

    def _wait(self, future: Any) -> Any:
        """Wait for a task, and return its state.

        Dask itself would wait for ever if all its workers had gone.
        """
        client = self.cluster.runner.client
        no_workers_since = None
        while True:
            checkpoint()
            try:
                future.exception(timeout=0.5)
                # The worker that holds the result may die before we have fetched it.
                return future.result(timeout=self.cluster.timeout)
            except TimeoutError:
                if future.status == "error":  # it is the task's own
                    raise
                if client.nthreads():
                    no_workers_since = None
                elif no_workers_since is None:
                    no_workers_since = time.monotonic()
                elif time.monotonic() - no_workers_since > self.cluster.timeout:
                    raise ServiceError("the Dask cluster has lost all its workers") from None

    def _result(self, future: Any) -> Any:
        """Return a task's value or raise its error. A fault of the cluster is a ServiceError."""
        try:
            state = self._wait(future.wrapped_future)
        except ServiceError:
            raise
        except (Exception, CancelledError) as error:
            raise ServiceError(f"the Dask cluster failed: {error!r}") from error
        return state.result()

    def _run_tasks(self, name: str, works: dict[str, Callable[[], Value]]) -> Iterator[Value]:
        """Submit a task for each work, and yield their values in order. Cancel any left over.

        The keys of `works` say what each task is about, in its name.
        """
        futures = [
            self.cluster.runner.submit(named_task(name, about), {"work": work})
            for about, work in works.items()
        ]
        try:
            for future in futures:
                yield self._result(future)
        finally:
            dask_futures = [future.wrapped_future for future in futures]
            unfinished = [future for future in dask_futures if not future.done()]
            if unfinished:
                self.cluster.runner.client.cancel(unfinished)

    def _band_results(
        self, run: Run, name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> Iterator[Value]:
        shared = run.save(work)  # what all bands need goes by the lake, not through the scheduler
        works: dict[str, Callable[[], Value]] = {
            f"{run.stamp.input} ({number} of {len(bands)})": partial(_on_band, shared, band)
            for number, band in enumerate(bands, 1)
        }
        yield from self._run_tasks(f"{name} band", works)
        shared.discard()

    def _place(
        self, prepare: Prepare, batches: list[Batch], stack: ExitStack
    ) -> Callable[[Batch], Batch]:
        return partial(self._on_the_cluster, prepare, len(batches) == 1)

    def _on_the_cluster(self, prepare: Prepare, is_alone: bool, batch: Batch) -> Batch:
        """Prepare a batch of one input, whole on a worker if it can be.

        It is read here, and only its bands go to workers, if it is alone, as a large input always
        is, or needs what only this machine has.
        """
        [attempt] = batch
        run = attempt.run
        source = attempt.source
        # Half of a worker's memory is left to Dask, Prefect and the libraries.
        shares = [
            worker["memory_limit"] // worker["nthreads"] // 2 * run.threads
            for worker in self.cluster.workers
            if worker["memory_limit"]
        ]
        attempt.run = replace(run, memory=min([run.memory, *shares]))
        needs_our_gdal = source.is_raster and not self.cluster.reads_rasters
        has_other_files = attempt.job.options.loads_other_files or attempt.job.inputs
        needs_our_files = has_other_files or not source.can_be_copied
        if is_alone or needs_our_gdal or needs_our_files:
            return prepare(batch, self)
        try:
            attempt.source = source.copied_to(run.folder / "input")  # a worker sees only the lake
            work = partial(prepare, batch, TaskExecutor())
            [batch] = self._run_tasks("input", {run.stamp.input: work})
        except Exception as error:
            attempt.error = as_gridlake_error(error, run.stamp.input)
        return batch
