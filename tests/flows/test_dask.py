import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
from distributed import Client, Future
from PIL import Image
from polars.testing import assert_frame_equal
from support import (
    CASES,
    ROOT,
    eventually,
    free_port,
    manifest_of,
    random_grid,
    records,
    rows_of,
    running,
    write,
)

import gridlake

pytestmark = pytest.mark.usefixtures("api")
DASK = Path(sys.executable).with_name("dask")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@contextmanager
def cluster(workers, *flags):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(running(DASK, "scheduler", *LOOPBACK, "--port", port, **QUIET))
        command = DASK, "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny", *flags
        processes = [
            stack.enter_context(running(*command, "--name", number, **QUIET))
            for number in range(workers)
        ]
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        if workers:
            client.wait_for_workers(workers, timeout=120)
        yield address, client, processes


def tasks_done(client):
    counts = client.run(
        lambda dask_worker: (int(dask_worker.name), dask_worker.state.executed_count)
    )
    return [count for _, count in sorted(counts.values())]


def assert_as_local(result, source, **options):
    local = getattr(gridlake, result.pipeline)(source, lake="local", **options)
    for table in manifest_of(local)["tables"]:
        found, expected = (each.table(table).drop("run_id").collect() for each in (result, local))
        # Bands change the order of a sum of decimals, and so its last digits.
        assert_frame_equal(found, expected, check_row_order=False, rel_tol=1e-12, abs_tol=0)


def a_call_and_a_halo_have_their_bands_on_workers(address, client):
    grid = write("classes.txt", random_grid(9, 12, "1123"))
    # Each of three bands has a task for its cells. Then it has three in the call of regions, or one
    # for the table with a halo, whose two seams are checked.
    for name, table, tasks in (("sieve", "sieved", 3 * 4), ("majority", "smoothed", 3 * 2 + 2)):
        folder, before = ROOT / "examples/pipelines" / name, sum(tasks_done(client))
        result = gridlake.apply(folder, grid, dask=address, band_rows=3)
        assert sum(tasks_done(client)) == before + tasks
        assert result.summary.changed > 0
        assert rows_of(result, table) == rows_of(gridlake.apply(folder, grid, lake="local"), table)


def a_worker_that_differs_from_us_is_named(address, client):
    def hide_the_lake():
        def hide(event, arguments):
            is_of_the_lake = event in ("open", "os.rename") and "/lake/.work/" in str(arguments[0])
            if is_of_the_lake and "LAKE_IS_HIDDEN" in os.environ:
                raise FileNotFoundError(2, "No such file or directory")

        sys.addaudithook(hide)
        mock.patch.dict(os.environ, LAKE_IS_HIDDEN="yes").start()

    def uninstall(module):
        mock.patch.dict(sys.modules, {module: None}).start()

    def pretend_to_be(version):
        mock.patch("platform.python_version_tuple", lambda: version).start()

    client.run(uninstall, "rasterio")  # so rasters are read here, and not on the worker
    pictures = [write(f"{name}.png", "") for name in "ab"]
    for picture in pictures:
        Image.new("L", (2, 2)).save(picture)
    outcomes = gridlake.batch("peel", pictures, occupied=0, dask=address)
    assert [each.status for each in outcomes] == ["ok"] * 2

    for change, message in (
        ((hide_the_lake,), "cannot see and write the lake"),
        ((uninstall, "prefect_dask"), "worker .* lacks the extra 'dask'"),
        ((pretend_to_be, ("3", "9", "0")), r"worker .* has Python 3\.9, not 3\.1"),
    ):
        client.run(*change)
        with pytest.raises(gridlake.ServiceError, match=message):
            gridlake.peel(write("one.txt", "@"), dask=address)
    client.run(lambda: mock.patch.stopall())


def test_two_workers_share_the_work_and_one_may_die():
    grid = write("grid.txt", random_grid(40, 30, "@@."))
    with cluster(2) as (address, client, workers):
        result = gridlake.regions(grid, connectivity=8, dask=address, band_rows=20)
        assert_as_local(result, grid, connectivity=8)
        assert min(tasks_done(client)) > 0
        assert sum(tasks_done(client)) == 3 * manifest_of(result)["work"]["bands"]

        game = CASES / "bingo_board_never_wins.txt"
        assert_as_local(gridlake.bingo(game, dask=address, band_rows=2), game)

        before = sum(tasks_done(client))
        files = [write("a.txt", "AB\n"), write("b.txt", "A\0"), write("c.txt", "ABA\n")]
        first, bad, last = gridlake.batch("regions", files, dask=address)
        assert (first.summary.regions, last.summary.regions) == (2, 3)
        assert str(bad.error).startswith("b.txt: line 1, column 2")
        assert sum(tasks_done(client)) == before + 3

        before = sum(tasks_done(client))
        folder = ROOT / "examples/pipelines/distance"  # its Python goes along, and is run there
        near, far = gridlake.batch(
            folder, [files[0], write("d.txt", "ABB\n")], target="A", dask=address
        )
        assert (near.summary.most_metres, far.summary.most_metres) == (1, 2)
        assert sum(tasks_done(client)) == before + 2

        a_call_and_a_halo_have_their_bands_on_workers(address, client)

        before = tasks_done(client)[0]
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(gridlake.peel, grid, dask=address, band_rows=10)
            eventually(lambda: tasks_done(client)[0] > before or coming.done())
            assert not coming.done()
            workers[0].kill()
            assert_as_local(coming.result(), grid)

        a_worker_that_differs_from_us_is_named(address, client)

        def fetched_too_late(future, honest=Future.result, **how):
            workers[1].kill()
            workers[1].wait()
            return honest(future, **how)

        with (
            mock.patch.object(Future, "result", fetched_too_late),
            pytest.raises(gridlake.ServiceError, match="lost all its workers"),
        ):
            gridlake.peel(grid, dask=address, band_rows=10, dask_timeout=1, force=True)

        with pytest.raises(gridlake.ServiceError, match="has no workers after 1 s"):
            gridlake.peel(grid, dask=address, dask_timeout=1)


def test_a_scheduler_that_is_not_there():
    with pytest.raises(gridlake.ServiceError, match="cannot reach a Dask scheduler"):
        gridlake.peel(write("grid.txt", "@"), dask=f"127.0.0.1:{free_port()}", dask_timeout=1)


def test_a_local_cluster():
    grid = CASES / "peel_worked_example.txt"
    assert records("peel", grid, "--dask", "local", "--band-rows", 5)[0]["removed"] == 43
