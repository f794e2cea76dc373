"""Bands and small inputs as Prefect tasks on a Dask cluster, which shares the lake's folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gridlake.errors import ServiceError
from gridlake.flows.tasks import TaskExecutor, named_task
from gridlake.lake.manifest import Manifest
from gridlake.lake.scratch import Saved
from gridlake.lake.store import Lake
from gridlake.options.settings import Settings
from gridlake.runner import stages
from gridlake.runner.executor import Item, Process, Value
from gridlake.runner.observer import Observer
from gridlake.runner.run import Run
from gridlake.services import dask
from gridlake.threads import checkpoint


def _on_band(work: Saved[Callable[[Item], Value]], band: Item) -> Value:
    return work.load()(band)


@dataclass(kw_only=True)
class DaskExecutor(TaskExecutor):
    cluster: dask.Cluster

    def concurrency(self) -> int:
        return 2 * sum(int(worker["nthreads"]) for worker in self.cluster.workers)

    def _wait(self, future: Any) -> Any:
        """A task's result. Dask itself would wait for ever if all its workers had gone."""
        client, alone_since = self.cluster.runner.client, None
        try:
            while not future.wrapped_future.done():
                checkpoint()
                try:
                    future.wrapped_future.exception(timeout=0.5)
                except TimeoutError:
                    alone_since = None if client.nthreads() else alone_since or time.monotonic()
                    if alone_since and time.monotonic() - alone_since > self.cluster.timeout:
                        raise ServiceError("the Dask cluster has lost all its workers") from None
            state = future.wrapped_future.result()
        except ServiceError:
            raise
        except (Exception, CancelledError) as error:
            raise ServiceError(f"the Dask cluster failed: {error!r}") from error
        return state.result()

    def _results(self, name: str, works: dict[str, Callable[[], Value]]) -> Iterator[Value]:
        futures = [
            self.cluster.runner.submit(named_task(name, about), {"work": work})
            for about, work in works.items()
        ]
        try:
            for future in futures:
                yield self._wait(future)
        finally:
            if left := [each.wrapped_future for each in futures if not each.wrapped_future.done()]:
                self.cluster.runner.client.cancel(left)

    def band_results(
        self, run: Run[Any], name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> Iterator[Value]:
        shared = run.save(work)  # what all bands need goes by the lake, not through the scheduler
        works: dict[str, Callable[[], Value]] = {
            f"{run.manifest.input} ({number} of {len(bands)})": partial(_on_band, shared, band)
            for number, band in enumerate(bands, 1)
        }
        yield from self._results(f"{name} band", works)
        shared.discard()

    def run_input(self, run: Run[Any], process: Process, alone: bool) -> Manifest:
        # Half of a worker's memory is left to Dask, Prefect and the libraries.
        shares = [
            worker["memory_limit"] // worker["nthreads"] // 2 * run.threads
            for worker in self.cluster.workers
            if worker["memory_limit"]
        ]
        run = replace(run, memory=min([run.memory, *shares]))
        needs_our_gdal = run.source.is_raster and not self.cluster.reads_rasters
        needs_our_files = run.options.loads_other_files or not run.source.can_be_copied
        if alone or needs_our_gdal or needs_our_files:
            return process(run, self)
        # A small input goes whole to a worker, which sees the lake and need not see the inputs.
        run = replace(run, source=run.source.copied_to(run.folder / "input"))
        prepare = partial(stages.prepare, run, TaskExecutor())
        [done] = self._results("input", {run.manifest.input: prepare})
        return stages.publish(run, self, done)


@contextmanager
def on_cluster(settings: Settings, lake: Lake, observer: Observer) -> Iterator[DaskExecutor]:
    with dask.connected(settings, lake) as cluster:
        yield DaskExecutor(observer, cluster=cluster)
