import errno
import fcntl
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import psutil
import pytest
from support import GRIDLAKE, WORKED_EXAMPLE, cli, query, random_grid, running, wait_for_file, write

import gridlake
from gridlake.base import disk
from gridlake.base.errors import InputBusyError
from gridlake.engine import source
from gridlake.lake import parquet

STATE = """
    select area, (select count(*) from regions.cells), (select count(*) from regions.labels),
        (select sum(area) from regions.regions)
    from regions.summary
"""
# Dies just before its n-th change to a file or folder in the lake.
DIE_AT = """
import os, sys
import gridlake.api
left = int(sys.argv[1])
def count(event, arguments):
    global left
    if event in ("open", "os.mkdir", "os.rename", "os.remove") and "/lake" in str(arguments[0]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
gridlake.regions("grid.txt")
print(int(sys.argv[1]) - left)
"""


def run_and_die_at(moment):
    return subprocess.run([sys.executable, "-c", DIE_AT, str(moment)], capture_output=True)


@pytest.mark.slow
def test_kill_9_at_any_moment():
    def next_grid():
        sizes.append(sizes[-1] + 1)
        write("grid.txt", "A" * sizes[-1])

    sizes = [1]
    gridlake.regions(write("grid.txt", "A"))
    next_grid()
    moments, published = int(run_and_die_at(0).stdout), []
    for moment in sorted({*range(1, moments, moments // 5), *range(moments - 24, moments, 5)}):
        next_grid()
        assert run_and_die_at(moment).returncode == -signal.SIGKILL
        with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
            assert plain.execute(STATE).fetchall() in ([(size,) * 4] for size in sizes[-2:])
        assert all((run / "manifest.json").exists() for run in Path("lake/regions").iterdir())
        published.append(gridlake.regions("grid.txt").status == "unchanged")
        assert query(STATE) == [(sizes[-1],) * 4]
        assert os.listdir("lake/.work") == []
    assert len(published) >= 10
    assert set(published) == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "limit"), [("polars", 20_000), ("sql", 100_000)])
def test_a_disk_that_takes_no_more(engine, limit):
    gridlake.regions(write("grid.txt", "AB"))
    write("grid.txt", random_grid(300, 300, "ABC"))
    failed = cli(
        *("regions", "grid.txt", "--engine", engine),
        code=1,
        own_process=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert "File too large" in failed.stderr
    assert query(STATE) == [(2,) * 4]
    gridlake.regions("grid.txt")
    assert query(STATE) == [(90_000,) * 4]


def test_a_passing_fault_is_retried(monkeypatch):
    honest, faults = parquet.write, [OSError(errno.EIO, "Input/output error")]

    def flaky(table, *arguments):
        if table.name == "removals" and faults:
            raise faults.pop()
        honest(table, *arguments)

    monkeypatch.setattr(parquet, "write", flaky)
    assert gridlake.peel(write("grid.txt", WORKED_EXAMPLE)).summary.removed == 43
    assert not faults


@pytest.mark.slow
def test_four_writers_and_a_reader():
    gridlake.peel(write("first.txt", "@\n"))
    held = duckdb.connect("lake/catalog.duckdb", read_only=True)
    script = "import sys, gridlake\nfor path in sys.argv[1:]: gridlake.peel(path)"
    writers = []
    for writer in range(4):
        paths = [write(f"{writer}/{n}.txt", "@" * n) for n in range(1, 7)]
        writers.append(subprocess.Popen([sys.executable, "-c", script, *paths, "0/1.txt"]))
    counts = []
    while any(writer.poll() is None for writer in writers):
        assert held.execute("select removed from peel.rounds").fetchall() == [(1,)]
        counts += query("select count(*) from peel.summary")
        time.sleep(0.2)
    held.close()
    assert [writer.returncode for writer in writers] == [0] * 4
    assert counts == sorted(counts)
    with duckdb.connect("lake/catalog.duckdb", read_only=True) as plain:
        assert plain.execute("select count(*), sum(removed) from peel.summary").fetchall() == [
            (25, 85)
        ]


def test_a_file_that_changes_while_it_is_read(monkeypatch):
    honest = source.read_grid

    def overtaken(*arguments, **options):
        write("grid.txt", "..\n")
        return honest(*arguments, **options)

    monkeypatch.setattr(source, "read_grid", overtaken)
    with pytest.raises(InputBusyError, match="changed while it was being read"):
        gridlake.peel(write("grid.txt", "@@\n"))
    assert query("from runs") == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_copy_that_has_stalled():
    with open("grid.txt", "w") as copy:
        copy.write("@@\n")
        copy.flush()
        assert "open for writing" in cli("peel", "grid.txt", code=1, own_process=True).stderr
        assert gridlake.peel("grid.txt").summary.removed == 2  # the writer itself knows best


@pytest.mark.slow
def test_a_file_that_grows_by_appending():
    grower = "import time\nwhile True:\n  open('grid.txt', 'a').write('@@\\n'); time.sleep(0.05)"
    with running(sys.executable, "-c", grower):
        wait_for_file("grid.txt")
        with pytest.raises(InputBusyError):
            gridlake.peel("grid.txt", settle=2)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["polars", "sql"])
def test_ctrl_c_ends_a_run(engine):
    write("strip.txt", ("@" * 2_000_000 + "\n") * 2)  # a million rounds
    with running(GRIDLAKE, "peel", "strip.txt", "--engine", engine) as process:
        wait_for_file("lake/.work/*/*/draft/cells/*")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert query("from runs") == []


@pytest.mark.slow
def test_ctrl_c_ends_a_query():
    gridlake.peel(write("grid.txt", "@\n"))
    Path("lake/catalog.duckdb").unlink()
    with running(GRIDLAKE, "sql", "select sum(hash(range)) from range(10000000000000)") as process:
        wait_for_file("lake/catalog.duckdb")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130


def test_a_run_is_on_the_disk_before_it_appears(monkeypatch):
    flushed, honest = [], os.fsync

    def watched(handle):
        flushed.append((os.fstat(handle).st_ino, any(Path("lake/peel").glob("*"))))
        honest(handle)

    monkeypatch.setattr(os, "fsync", watched)
    run = gridlake.peel(write("grid.txt", WORKED_EXAMPLE), band_rows=5).path
    assert {(path.stat().st_ino, False) for path in (run, *run.rglob("*"))} <= set(flushed)
    afterwards = (run.parent, Path("lake/catalog.duckdb"), Path("lake"))
    assert {(path.stat().st_ino, True) for path in afterwards} <= set(flushed)


def test_macos_is_asked_for_a_full_flush(monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda handle, request: asked.append(request))
    disk.flush(write("file", "text"))
    assert asked == [51]


def test_no_folder_is_removed_while_a_file_in_it_is_open(monkeypatch):
    """NFS keeps an open file under another name, and the folder could then not be removed."""
    removed, honest = [], shutil.rmtree

    def watched(folder, **how):
        still_open = [each.path for each in psutil.Process().open_files()]
        removed.append((Path(folder).name, [p for p in still_open if p.startswith(f"{folder}/")]))
        honest(folder, **how)

    abandoned = f"gridlake-{'0' * 24}"
    write(f"lake/.work/{abandoned}/owner", "")
    monkeypatch.setattr(shutil, "rmtree", watched)
    gridlake.peel(write("grid.txt", "@\n"))
    assert abandoned in dict(removed)
    assert len(removed) > 2
    assert not any(still_open for _, still_open in removed)
