import signal
import subprocess
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import polars as pl
import psutil
import pytest
from support import (
    GRIDLAKE,
    WORKED_EXAMPLE,
    alive,
    ask,
    cli,
    eventually,
    free_port,
    post,
    query,
    records,
    running,
    tasks_of,
    webhook,
    write,
)

from gridlake.services import server

SECRET = "s3cret-of-the-hook"
LAKE = "it's [1] k=5 é?"
CONFIG = f"""
lake = "{LAKE}"
models = "models"
notify = ["json://127.0.0.1:${{HOOK_PORT}}/${{HOOK_SECRET}}"]

[export]
to = "out"
tables = ["peel.summary", "models.total"]

[jobs.warehouse]
pipeline = "peel"
inputs = ["inbox/*.txt"]
every = 2
checks = ["checks"]
on_missing = "retire"
settle = 0.5

[jobs.garden]
pipeline = "regions"
inputs = ["garden.txt"]
every = 86400

[jobs.nightly]
pipeline = "bingo"
inputs = ["games"]
cron = "0 3 29 2 *"
timezone = "Europe/Paris"
"""


@contextmanager
def serving(port):
    log = Path("serve.log")
    with (
        log.open("w") as file,
        running(
            GRIDLAKE, "serve", "--port", port, stdout=file, stderr=subprocess.STDOUT
        ) as process,
    ):
        try:
            eventually(
                lambda: (
                    "Serving nightly (bingo): 0 3 29 2 *" in log.read_text()
                    or process.poll() is not None
                )
            )
            assert f"Prefect UI: http://127.0.0.1:{port}" in log.read_text()
            yield process
        finally:
            print(log.read_text())


def shows(text, expected):
    return eventually(lambda: query(text, LAKE) == expected, pause=0.5)


def exports(removed):
    """Wait until the exported table and model hold these figures."""

    def holds():
        if not Path("out/models/total.parquet").exists():
            return False
        summary, total = map(
            pl.read_parquet, ("out/peel/summary.parquet", "out/models/total.parquet")
        )
        return summary["removed"].to_list() == removed and (total.item() or 0) == sum(removed)

    eventually(holds, pause=0.3)


def next_run(api, job):
    scheduled = {"state": {"type": {"any_": ["SCHEDULED"]}}}
    wanted = {"deployments": {"name": {"any_": [job]}}, "flow_runs": scheduled}
    runs = eventually(lambda: ask(api, "flow_runs", **wanted), pause=0.5)
    return min(run["expected_start_time"] for run in runs)


@pytest.fixture
def messages(monkeypatch):
    """What a webhook receives. It stands in for a proxy too, and passes nothing on."""
    with webhook() as (port, received):
        monkeypatch.setenv("HOOK_PORT", str(port))
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{port}")
        for name in ("no_proxy", "NO_PROXY", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield received


def follow_the_life_of_a_file(messages):
    exports([])
    write("inbox/a.txt", "@@\n")
    exports([2])
    write("inbox/a.txt", "@x\n")
    eventually(lambda: Path("serve.log").read_text().count("unknown symbol") >= 2)  # two ticks
    exports([2])
    write("inbox/a.txt", "@@@\n")
    exports([3])
    Path("inbox/a.txt").unlink()
    exports([])
    broken, mended = messages
    assert (broken["type"], mended["type"]) == ("failure", "success")
    assert "inbox/a.txt: line 1, column 2: unknown symbol" in broken["message"]
    assert "job warehouse recovered" in mended["title"]


def test_serve_from_start_through_kill_9_to_sigterm(messages):
    write("gridlake.toml", CONFIG)
    write("garden.txt", "AB\n")
    write("models/total.sql", "-- stored\nselect sum(removed) from peel.summary")
    write("checks/slow.sql", "-- severity: warn\nfrom peel.rounds where round = 9")
    port = free_port()
    api = f"http://127.0.0.1:{port}/api"

    # A one-off flow needs nothing set up, and its history is there for `serve` to show.
    [once] = records("regions", "garden.txt", "--prefect", "--lake", LAKE, own_process=True)
    assert once["regions"] == 2

    with serving(port) as process:
        [earlier] = ask(api, "flow_runs", flows={"name": {"any_": ["gridlake-regions"]}})
        assert [task["state_type"] for task in tasks_of(api, earlier["id"])] == ["COMPLETED"] * 8
        assert httpx.get(
            f"http://127.0.0.1:{port}/", follow_redirects=True, trust_env=False
        ).is_success
        assert "another `gridlake serve`" in cli("serve", "--port", 0, code=1).stderr
        eventually(lambda: "no file matches" in Path("serve.log").read_text())
        follow_the_life_of_a_file(messages)
        daily = next_run(api, "garden")

        write("inbox/bad.txt", "x\n")
        write("inbox/first.txt", WORKED_EXAMPLE)
        shows("select removed from peel.summary", [(43,)])
        shows("from models.total", [(43,)])
        assert "the check slow warns" in Path("serve.log").read_text()
        assert len(records("sql", "from peel.rounds", "--lake", LAKE)) == 9

        [garden] = ask(api, "deployments", deployments={"name": {"any_": ["garden"]}})
        post(f"{api}/deployments/{garden['id']}/create_flow_run", {})
        shows("select count(*) from regions.summary where job = 'garden'", [(1,)])

        ticks = {"deployments": {"name": {"any_": ["warehouse"]}}, "sort": "START_TIME_ASC"}
        ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}}
        done = ask(api, "flow_runs", flow_runs=ended, **ticks)
        assert all(one["end_time"] <= other["start_time"] for one, other in pairwise(done))

        write("inbox/long.txt", ("@" * 2_000_000 + "\n") * 2)
        eventually(lambda: list(Path(LAKE).glob(".work/*/*/draft/cells/*")))
        family = psutil.Process(process.pid).children(recursive=True)
        [tick] = [each for each in family if any(".work" in f.path for f in each.open_files())]
        tick.kill()
        eventually(lambda: "the whole job" in messages[-1]["message"])
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        eventually(lambda: not alive(family), 30)

    write("inbox/long.txt", "@@\n")
    with serving(port) as process:
        shows("select sum(removed) from peel.summary", [(45,)])
        failed = query("select input from runs where status = 'failed'", LAKE)
        assert failed == [("inbox/a.txt",), ("inbox/bad.txt",)]
        assert next_run(api, "garden") == daily
        states = {run["state_type"] for run in ask(api, "flow_runs", flow_runs=ended, **ticks)}
        assert "FAILED" in states
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 143
        eventually(lambda: not alive(family), 10)

    # The lake holds the server's database too, with its parameters, logs and artifacts.
    for path in (Path("serve.log"), *Path(LAKE).rglob("*")):
        assert path.is_dir() or SECRET.encode() not in path.read_bytes(), path


def test_on_a_shared_server_deployments_are_paused_while_serve_is_down(api):
    write("gridlake.toml", '[jobs.shared]\npipeline = "peel"\ninputs = "inbox"\nevery = 3600\n')

    def paused():
        return [each["paused"] for each in ask(api, "deployments") if each["name"] == "shared"]

    for _ in range(2):
        with running(GRIDLAKE, "serve", stdout=subprocess.PIPE) as process:
            assert api in process.stdout.readline()
            assert "Serving shared" in process.stdout.readline()
            assert paused() == [False]
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        eventually(lambda: paused() == [True], 30, pause=0.3)


def test_only_a_database_that_gridlake_began_is_dropped():
    own = write("theirs/prefect.db", "mine")
    server._prepare_database(own.parent)
    server._prepare_database(own.parent)
    assert own.read_text() == "mine"

    Path("ours").mkdir()
    server._prepare_database(Path("ours"))
    half_made = write("ours/prefect.db", "half")
    server._prepare_database(Path("ours"))
    assert not half_made.exists()
