import glob
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

import httpx
import polars as pl
import psutil
import pytest
from support import (
    GRIDLAKE,
    PASSWORDS,
    ROOT,
    WORKED_EXAMPLE,
    alive,
    ask,
    cli,
    eventually,
    free_port,
    last_attempt_at,
    post,
    query,
    records,
    running,
    tasks_of,
    wait_for_file,
    webhook,
    write,
)

from gridlake.flows.prefect import server
from gridlake.lake.store import Lake

ENDED = {"state": {"type": {"any_": ["COMPLETED", "FAILED"]}}}
SECRET = "s3cret-of-the-hook"
LAKE = "it's [1] k=5 é?"
CONFIG = f"""
lake = "{LAKE}"
models = "models"
notify = ["json://127.0.0.1:${{HOOK_PORT}}/${{HOOK_SECRET}}"]

[export]
to = "out"
tables = ["peel.summary", "models.total", "regions.summary", "erode.summary", "erode.sown"]

[jobs.warehouse]
pipeline = "peel"
inputs = ["inbox/*.txt"]
threshold = 4
checks = ["checks"]
on_missing = "retire"
settle = 0

[jobs.rounds]
pipeline = "regions"
after = ["warehouse"]
model = "rounds"

[jobs.again]
pipeline = "erode"
after = ["rounds"]
model = "first_round"
occupied = 1
plots = "plots.csv"

[jobs.garden]
pipeline = "regions"
inputs = ["garden.txt"]
every = 86400
settle = 0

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
            [command] = re.findall("To sign in, .*: (cat .*)", log.read_text())
            password = Path(shlex.split(command)[1])
            assert password.stat().st_mode & 0o777 == 0o600
            assert PASSWORDS.setdefault(port, password.read_text().strip()) in password.read_text()
            assert PASSWORDS[port] not in log.read_text()
            yield process
        finally:
            print(log.read_text())


def exported(table, column, job):
    return pl.read_parquet(f"out/{table}/summary.parquet").filter(job=job)[column].to_list()


def logs(text, times=1):
    eventually(lambda: Path("serve.log").read_text().count(text) >= times)


def tick(api, job):
    """Start a job as the UI does, and give its flow run once that has ended."""
    [deployment] = ask(api, "deployments", deployments={"name": {"any_": [job]}})
    started = post(f"{api}/deployments/{deployment['id']}/create_flow_run", {})
    ended = {"id": {"any_": [started["id"]]}, **ENDED}
    return eventually(lambda: ask(api, "flow_runs", flow_runs=ended), pause=0.5)[0]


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


def strangers_are_refused(api):
    with httpx.Client(trust_env=False) as stranger:
        for password in (None, ("gridlake", "")):
            assert stranger.post(f"{api}/deployments/filter", auth=password).status_code == 401
        for origin, status in ((api.removesuffix("/api"), 200), ("http://127.0.0.1:1", 400)):
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            assert stranger.options(f"{api}/flow_runs/", headers=asking).status_code == status


def has_a_workspace(process):
    try:
        return any(".work" in file.path for file in process.open_files())
    except psutil.Error:  # it has ended since it was listed
        return False


def config_error():
    return "".join(
        error for (error,) in query("select error from health where kind = 'config'", LAKE)
    )


def a_new_lake_is_not_taken_up(messages):
    write("gridlake.toml", CONFIG.replace(LAKE, "new"))
    eventually(lambda: "restart it" in config_error())
    cli("status", "--lake", LAKE, code=1)
    write("gridlake.toml", CONFIG)
    eventually(lambda: len(messages) == 2)
    assert (messages[1]["title"], config_error()) == ("gridlake: the config recovered", "")
    messages.clear()


def new_jobs_run_at_once(api):
    """All three that follow no other, whatever their schedules. Only then is there an export."""
    for job in ("warehouse", "garden", "nightly"):
        logs(f"{job}: it is new or has changed, and runs now")
        own = {"deployments": {"name": {"any_": [job]}}, "flow_runs": ENDED}
        [run] = eventually(partial(ask, api, "flow_runs", **own), pause=0.5)
        assert run["state_type"] == "COMPLETED"
    assert exported("regions", "regions", "garden") == [2]
    assert "rounds: it is new" not in Path("serve.log").read_text()


def a_broken_pipeline_fails_no_other_job(api, messages):
    summary = Path("erode/summary.sql").read_text()
    write("erode/summary.sql", "selec 1")
    assert tick(api, "garden")["state_type"] == "COMPLETED"
    [message] = eventually(lambda: messages)
    assert message["title"] == "gridlake: job again failing"
    assert "summary.sql: Parser Error" in message["message"]
    write("erode/summary.sql", summary)
    assert tick(api, "again")["state_type"] == "COMPLETED"
    assert messages[1]["title"] == "gridlake: job again recovered"
    messages.clear()


def a_chain_runs_in_one_tick(api):
    write("inbox/a.txt", WORKED_EXAMPLE)
    run = tick(api, "warehouse")
    assert (run["state_type"], run["name"][:12]) == ("COMPLETED", "warehouse 20")
    assert exported("peel", "removed", "warehouse") == exported("regions", "area", "rounds") == [43]
    assert exported("erode", "occupied", "again") == [13]
    assert pl.read_parquet("out/models/total.parquet").item() == 43
    assert pl.read_parquet("out/erode/sown.parquet")["area"].to_list() == [2]
    line = r"20\d\d-\d\d-\d\d \d\d:\d\d:\d\d warehouse: inbox/a.txt: .* the check slow warns"
    assert re.search(line, Path("serve.log").read_text())


def each_step_of_a_call_is_a_task(api):
    steps = {f"regions(cells): {step}" for step in ("load", "pieces", "seams", "labels", "audit")}

    def completed():
        tasks = ask(api, "task_runs", task_runs={"state": {"type": {"any_": ["COMPLETED"]}}})
        return {task["name"].rpartition(": ")[0] for task in tasks}

    eventually(lambda: {"plots", *steps, "sown"} <= completed(), 30, pause=0.5)


def a_changed_config_holds_and_a_broken_one_does_not(api, messages):
    """From here on the job has a schedule, and no followers."""
    write("inbox/bad.txt", "@x\n")
    changed = CONFIG.replace("threshold = 4", "threshold = 2\nevery = 2")
    changed += '[jobs.idle]\npipeline = "peel"\ninputs = ["games"]\n'
    write("gridlake.toml", changed.replace('after = ["warehouse"]', 'after = ["idle"]'))
    logs("Serving warehouse (peel): every 2 s")
    write("gridlake.toml", "[jobs")
    logs("warehouse: the last good config holds")
    logs("unknown symbol", times=2)
    assert "gridlake.toml" in config_error()
    eventually(lambda: exported("peel", "removed", "warehouse") == [1])
    eventually(lambda: len(messages) >= 2)
    job, config = sorted(messages, key=lambda each: each["title"])  # either may come first
    assert job["title"] == "gridlake: job warehouse failing"
    assert config["title"] == "gridlake: the config failing"
    assert "inbox/bad.txt: line 1, column 2: unknown symbol" in job["message"]
    ticks = {"deployments": {"name": {"any_": ["warehouse"]}}, "sort": "START_TIME_ASC"}

    def worked():
        ended = ask(api, "flow_runs", flow_runs=ENDED, **ticks)
        return [run for run in ended if run["state_name"] != "Skipped"]

    eventually(lambda: worked()[-1]["state_type"] == "FAILED", pause=0.5)
    assert all(one["end_time"] <= other["start_time"] for one, other in pairwise(worked()))


def test_serve_from_start_through_kill_9_to_sigterm(messages, copy_database, monkeypatch):
    monkeypatch.setenv("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")
    write("gridlake.toml", CONFIG)
    write("garden.txt", "AB\n")
    Path("games").mkdir()
    shutil.copytree(ROOT / "sql/peel", "erode")
    write("erode/inputs/plots.sql", "create table plots (region integer)")
    write(
        "erode/sown.sql", "select area from regions.regions(cells) semi join plots using (region)"
    )
    write("plots.csv", "region\n1\n")
    write("models/total.sql", "-- stored\nselect max(removed) from peel.summary")
    cells = "select run_id, input, row, col, round as value from peel.removals"
    write("models/rounds.sql", cells)
    write("models/first_round.sql", "from regions.cells")
    write("checks/slow.sql", "-- severity: warn\nfrom peel.rounds where round = 9")
    port = free_port()
    api = f"http://127.0.0.1:{port}/api"

    # A one-off flow starts a server of its own, and its history is there for `serve` to show.
    copy_database(Lake.create(LAKE))
    [once] = records("regions", "garden.txt", "--prefect", "--lake", LAKE, own_process=True)
    assert once["regions"] == 2

    with serving(port) as process:
        [earlier] = ask(api, "flow_runs", flow_runs={"name": {"like_": "regions 20"}})
        assert [task["state_type"] for task in tasks_of(api, earlier["id"])] == ["COMPLETED"] * 8
        assert httpx.get(
            f"http://127.0.0.1:{port}/", follow_redirects=True, trust_env=False
        ).is_success
        assert "another `gridlake serve`" in cli("serve", "--port", 0, code=1).stderr
        strangers_are_refused(api)
        new_jobs_run_at_once(api)
        a_chain_runs_in_one_tick(api)
        each_step_of_a_call_is_a_task(api)
        a_broken_pipeline_fails_no_other_job(api, messages)
        cli("regions", "garden.txt", "--prefect", "--force", "--lake", LAKE)  # on that server
        assert len(ask(api, "flow_runs", flow_runs={"name": {"like_": "regions 20"}})) == 2
        a_new_lake_is_not_taken_up(messages)
        daily = next_run(api, "garden")
        a_changed_config_holds_and_a_broken_one_does_not(api, messages)

        write("inbox/long.txt", ("@" * 2_000_000 + "\n") * 2)
        wait_for_file(f"{glob.escape(LAKE)}/.work/*/*/draft/cells/*")
        [busy] = filter(has_a_workspace, psutil.Process(process.pid).children(recursive=True))
        busy.kill()
        eventually(lambda: "the whole job" in messages[-1]["message"])
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        eventually(lambda: not alive(family), 30)

    for name in ("long", "bad"):
        Path(f"inbox/{name}.txt").unlink()
    write("gridlake.toml", CONFIG.replace("threshold = 4", "threshold = 9\nevery = 604800"))
    last_attempt_at("warehouse", hours_ago=200, lake=LAKE)
    with serving(port) as process:
        logs("warehouse: it has missed a tick")
        eventually(lambda: "job warehouse recovered" in messages[-1]["title"])
        assert "garden: it has missed" not in Path("serve.log").read_text()
        assert exported("regions", "area", "rounds") == [71]
        assert query("select input from inputs where state != 'ok'", LAKE) == [("inbox/bad.txt",)]
        assert next_run(api, "garden") == daily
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
