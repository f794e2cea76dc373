import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest
from support import cli, write

import gridlake
from gridlake.base import machine
from gridlake.base.connection import borrowed, new_connection

SPILLING = "select count(*) from (select distinct range::varchar from range(6000000))"


def setting(connection, name):
    return connection.execute("select current_setting(?)", [name]).fetchone()[0]


def test_a_connection_is_lent_to_one_at_a_time_and_then_again_with_new_settings():
    with borrowed(threads=2) as first, borrowed() as second:
        assert first is not second
    with borrowed(Path("scratch").absolute(), memory=1, threads=1) as again:
        assert again is first
        assert setting(again, "memory_limit") == "122.0 MiB"
        assert setting(again, "threads") == 1
        assert Path(setting(again, "temp_directory")).parent == Path("scratch").absolute()
        with pytest.raises(duckdb.Error, match="locked"):
            again.execute("set profiling_output = 'profile.json'")


@pytest.mark.slow
def test_one_that_has_spilled_or_failed_is_not_lent_again():
    with borrowed(Path.cwd(), memory=1, threads=1) as spilled:
        spilled.execute(SPILLING).fetchall()
        assert list(Path.cwd().iterdir())
    with pytest.raises(duckdb.Error), borrowed() as failed:
        assert failed is not spilled
        failed.execute("begin; from nope")
    with borrowed() as fresh:
        assert fresh is not failed


@pytest.fixture
def small_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=32 << 20))


def test_connections_at_once_share_a_quarter_of_the_free_disk(small_disk, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 4)
    with borrowed(threads=1) as one_of_four, borrowed() as alone, new_connection() as new:
        limits = [
            setting(opened, "max_temp_directory_size") for opened in (one_of_four, alone, new)
        ]
    assert limits == ["2.0 MiB", "8.0 MiB", "8.0 MiB"]


@pytest.mark.slow
def test_a_query_that_spills_too_much_is_stopped_with_the_cause(small_disk):
    cause = "a query was stopped after it spilled 8.0 MiB, which is its share of the free disk"
    gridlake.peel(write("a.txt", "@\n"))
    assert cause in cli("sql", SPILLING, "--memory", "300MB", code=1).stderr
    write("big/summary.sql", f"select ({SPILLING}) as figure")
    said = cli("apply", "big", "a.txt", "--memory", "300MB", code=1).stderr
    assert f"summary.sql: {cause}" in said


@pytest.mark.slow
def test_a_notebook_needs_no_ipywidgets():
    # This is all that DuckDB asks, to learn that it runs in a Jupyter kernel.
    script = """
import sys, types
kernel = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules.update(IPython=types.SimpleNamespace(get_ipython=lambda: kernel), ipywidgets=None)
from gridlake.base.connection import new_connection
print(new_connection().execute("select current_setting('TimeZone')").fetchall())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[('UTC',)]\n", done.stderr
