import signal
import subprocess
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import httpx
import psutil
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
    write,
)

from gridlake.services import server

LAKE = "it's [1] k=5 é?"
CONFIG = f"""
lake = "{LAKE}"
models = "models"

[jobs.warehouse]
pipeline = "peel"
inputs = ["inbox/*.txt"]
every = 2
checks = ["checks"]

[jobs.garden]
pipeline = "regions"
inputs = ["garden.txt"]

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


def test_serve_from_start_through_kill_9_to_sigterm():
    write("gridlake.toml", CONFIG)
    write("garden.txt", "AB\n")
    write("models/total.sql", "-- stored\nselect sum(removed) from peel.summary")
    write("checks/slow.sql", "-- severity: warn\nfrom peel.rounds where round = 9")
    port = free_port()
    api = f"http://127.0.0.1:{port}/api"

    # A one-off flow needs nothing set up, and its history is there for `serve` to show.
    [once] = records("regions", "garden.txt", "--prefect", "--lake", LAKE)
    assert once["regions"] == 2

    with serving(port) as process:
        [earlier] = ask(api, "flow_runs", flows={"name": {"any_": ["gridlake-regions"]}})
        assert [task["state_type"] for task in tasks_of(api, earlier["id"])] == ["COMPLETED"] * 8
        assert httpx.get(
            f"http://127.0.0.1:{port}/", follow_redirects=True, trust_env=False
        ).is_success
        assert "another `gridlake serve`" in cli("serve", "--port", 0, code=1).stderr
        eventually(lambda: "no file matches" in Path("serve.log").read_text())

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
        process.kill()
        eventually(lambda: not alive(family), 30)

    write("inbox/long.txt", "@@\n")
    with serving(port) as process:
        shows("select sum(removed) from peel.summary", [(45,)])
        assert query("select input from runs where status = 'failed'", LAKE) == [("inbox/bad.txt",)]
        states = {run["state_type"] for run in ask(api, "flow_runs", flow_runs=ended, **ticks)}
        assert "FAILED" in states
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 143
        eventually(lambda: not alive(family), 10)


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
