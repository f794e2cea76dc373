"""Bands and small inputs as Prefect tasks on a Dask cluster, which shares the lake's folder."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gridlake.base.errors import ServiceError
from gridlake.base.threads import checkpoint
from gridlake.engine.attempts import explained
from gridlake.engine.run import Run, Saved
from gridlake.flows.executor import Batch, Item, Prepare, Value
from gridlake.flows.tasks import TaskExecutor, named_task
from gridlake.services import dask


def _on_band(work: Saved[Callable[[Item], Value]], band: Item) -> Value:
    return work.load()(band)


@dataclass(kw_only=True)
class DaskExecutor(TaskExecutor):
    cluster: dask.Cluster

    def _concurrency(self) -> int:
        return 2 * sum(int(worker["nthreads"]) for worker in self.cluster.workers)

    def _wait(self, future: Any) -> Any:
        """A task's state. Dask itself would wait for ever if all its workers had gone."""
        client, alone_since = self.cluster.runner.client, None
        while True:
            checkpoint()
            try:
                future.exception(timeout=0.5)
                # The worker that holds the result may die before we have fetched it.
                return future.result(timeout=self.cluster.timeout)
            except TimeoutError:
                if future.status == "error":  # it is the task's own
                    raise
                alone_since = None if client.nthreads() else alone_since or time.monotonic()
                if alone_since and time.monotonic() - alone_since > self.cluster.timeout:
                    raise ServiceError("the Dask cluster has lost all its workers") from None

    def _result(self, future: Any) -> Any:
        try:
            state = self._wait(future.wrapped_future)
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
                yield self._result(future)
        finally:
            if left := [each.wrapped_future for each in futures if not each.wrapped_future.done()]:
                self.cluster.runner.client.cancel(left)

    def _band_results(
        self, run: Run, name: str, work: Callable[[Item], Value], bands: Sequence[Item]
    ) -> Iterator[Value]:
        shared = run.save(work)  # what all bands need goes by the lake, not through the scheduler
        works: dict[str, Callable[[], Value]] = {
            f"{run.stamp.input} ({number} of {len(bands)})": partial(_on_band, shared, band)
            for number, band in enumerate(bands, 1)
        }
        yield from self._results(f"{name} band", works)
        shared.discard()

    def _place(
        self, prepare: Prepare, batches: list[Batch], stack: ExitStack
    ) -> Callable[[Batch], Batch]:
        return partial(self._on_the_cluster, prepare, len(batches) == 1)

    def _on_the_cluster(self, prepare: Prepare, is_alone: bool, batch: Batch) -> Batch:
        """A small input goes whole to a worker. Any other is read here, and its bands go there."""
        [attempt] = batch
        run, source = attempt.run, attempt.source
        # Half of a worker's memory is left to Dask, Prefect and the libraries.
        shares = [
            worker["memory_limit"] // worker["nthreads"] // 2 * run.threads
            for worker in self.cluster.workers
            if worker["memory_limit"]
        ]
        attempt.run = replace(run, memory=min([run.memory, *shares]))
        needs_our_gdal = source.is_raster and not self.cluster.reads_rasters
        needs_our_files = attempt.job.options.loads_other_files or not source.can_be_copied
        if is_alone or needs_our_gdal or needs_our_files:
            return prepare(batch, self)
        try:
            attempt.source = source.copied_to(run.folder / "input")  # a worker sees only the lake
            work = partial(prepare, batch, TaskExecutor())
            [batch] = self._results("input", {run.stamp.input: work})
        except Exception as error:
            attempt.error = explained(error, run.stamp.input)
        return batch
