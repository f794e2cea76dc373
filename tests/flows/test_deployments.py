"""Deployments, settings and refusals, on a real Prefect server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from prefect import get_client
from prefect.runner import Runner
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings
from prefect.states import Running
from support import GRIDLAKE, ask, cli, contents, query, records, running, webhook, write

from gridlake import flows
from gridlake.flows import schedules
from gridlake.flows.prefect import address, server
from gridlake.lake.store import Lake
from gridlake.project.config import load
from gridlake.project.recording import record_stop

PAGE = 3


def config(*jobs):
    entries = (
        f'[jobs."{job}"]\npipeline = "peel"\ninputs = "inbox"\nevery = 3600\n' for job in jobs
    )
    return load(write("gridlake.toml", "".join(entries)))


def deployed(project):
    runner = Runner()
    return [schedules.deploy(runner, project, job) for job in project.config_jobs.values()]


def test_jobs_that_differ_by_py_are_apart(api):
    ids = set(map(str, deployed(config("x", "x.py", "x.py_"))))
    jobs = [each["parameters"]["job"] for each in ask(api, "deployments") if each["id"] in ids]
    assert sorted(jobs) == ["x", "x.py", "x.py_"]


def test_a_deployment_has_the_parts_of_its_latest_schedule(api):
    entry = config("parts").config.read_text().replace("every = 3600", "")
    for line, parts in (
        ('cron = "0 9 1,31 1-3 *"', ["0 9 1,31 1,3 *", "0 9 1,31 2 *"]),
        ('cron = "0 9 1 * *"', ["0 9 1 * *"]),
        ("", []),
    ):
        deployed(load(write("gridlake.toml", entry + line)))
        [found] = ask(api, "deployments", deployments={"name": {"any_": ["parts"]}})
        assert sorted(each["schedule"]["cron"] for each in found["schedules"]) == parts


def test_the_jobs_of_a_matrix_share_a_deployment_and_its_changes(api):
    write("inbox/a.txt", "@@\n")
    entry = config("both").config.read_text()
    project = load(write("gridlake.toml", f"{entry}settle = 0\nmatrix = {{threshold = [1, 2]}}"))
    [job] = schedules._served(project).values()
    deployment = str(schedules.deploy(Runner(), project, job))
    [found] = [each for each in ask(api, "deployments") if each["id"] == deployment]
    assert found["name"] == "both"
    flows.peel_flow(**found["parameters"] | {"neighbours": 4})
    rules = "select job, neighbours, removed from peel.summary join peel.parameters using (job)"
    assert sorted(query(rules)) == [("both:threshold=1", 4, 0), ("both:threshold=2", 4, 2)]

    record_stop(project, ["both"], "killed")
    failing = query("select name from health where state = 'failing' order by 1")
    assert failing == [("both:threshold=1",), ("both:threshold=2",)]


def test_a_failed_start_pauses_what_it_had_deployed(api, monkeypatch):
    honest = schedules.deploy

    def only_the_first(runner, project, job):
        if runner.deployed:
            raise ConnectionError
        return honest(runner, project, job)

    monkeypatch.setattr(schedules, "deploy", only_the_first)
    monkeypatch.setattr(schedules.signal, "signal", lambda *arguments: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(ConnectionError):
        schedules.main(config("first", "second").config, Lake.create(None).root, own_server=False)
    [first] = ask(api, "deployments", deployments={"name": {"any_": ["first", "second"]}})
    assert first["paused"]


SETTINGS = {
    "home/profiles.toml": 'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{}"\n',
    ".env": "PREFECT_API_URL={}\n",
    "prefect.toml": '[api]\nurl = "{}"\n',
    "pyproject.toml": '[tool.prefect]\napi.url = "{}"\n',
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_server_comes_from_prefect_s_own_settings(name, test_server, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(Path("home").absolute()))
    assert address.configured_url() is None
    write(name, SETTINGS[name].format(test_server))
    assert address.configured_url() == test_server
    if name.startswith("home"):
        records("peel", write("grid.txt", "@"), "--job", "by profile", own_process=True)
        latest = ask(test_server, "flow_runs", sort="START_TIME_DESC")
        assert "by profile" in [run["parameters"].get("job") for run in latest]
        with running(GRIDLAKE, "serve", config("served").config, stdout=subprocess.PIPE) as process:
            assert test_server in process.stdout.readline()
    monkeypatch.setenv("PREFECT_API_URL", "")
    assert address.configured_url() is None


@pytest.mark.slow
def test_with_no_server_set_prefect_is_not_imported():
    write("home/profiles.toml", 'active = "a"\n[profiles.a]\n[profiles.b]\nPREFECT_API_URL = "x"\n')
    write("pyproject.toml", '[project]\ndependencies = ["prefect"]\n')
    write("inbox/a.txt", "@")
    write(
        "gridlake.toml",
        '[jobs.a]\npipeline = "peel"\ninputs = "inbox"\ncron = "@daily"\nsettle = 0',
    )
    command = [sys.executable, "-X", "importtime", "-m", "gridlake", "run"]
    done = subprocess.run(
        command,
        env={**os.environ, "PREFECT_HOME": "home"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "duckdb" in done.stderr
    assert " prefect" not in done.stderr


@pytest.mark.slow
def test_a_password_in_the_server_s_url_is_shown_and_kept_nowhere(monkeypatch):
    with webhook() as (port, received):
        config("job")
        notify = f'notify = "json://127.0.0.1:{port}"\n'
        write("gridlake.toml", notify + Path("gridlake.toml").read_text())
        monkeypatch.setenv("PREFECT_API_URL", f"http://me:hunter2@127.0.0.1:{port}/api")
        ran, served = cli("run", code=1), cli("serve", code=1, own_process=True)
    assert f"the Prefect server at http://127.0.0.1:{port}/api" in ran.stderr
    assert "the whole job" in str(received)
    said = [ran, served, cli("status", code=1), received, contents("lake")]
    assert "hunter2" not in str(said)


def lists_go_on_past_a_page():
    *_, kept = deployed(config(*(f"job {number}" for number in range(PAGE + 2))))
    with get_client(sync_client=True) as client:
        assert len(client.read_deployments()) == PAGE
        runs = [
            client.create_flow_run_from_deployment(kept, state=Running()) for _ in range(PAGE + 1)
        ]
        schedules.recover(client, kept)
        schedules.delete_others(client, [kept])
        assert [each.id for each in client.read_deployments()] == [kept]
        assert all(client.read_flow_run(run.id).state.is_crashed() for run in runs)


def test_a_server_that_wants_credentials_and_has_short_pages(copy_database, monkeypatch):
    monkeypatch.delenv("PREFECT_API_AUTH_STRING")
    monkeypatch.setenv("PREFECT_SERVER_API_DEFAULT_LIMIT", str(PAGE))
    grid = write("grid.txt", "@")
    copy_database(lake := Lake.create("server"))
    with server.running_server(lake, 0, serving=False) as locked:
        url = f"{locked.address}/api"
        monkeypatch.setenv("PREFECT_API_URL", url)
        for refused in (
            cli("peel", grid, code=1),
            cli("serve", config("job").config, code=1, own_process=True),
        ):
            error = refused.stderr.splitlines()[0]
            assert "401 Unauthorized; set PREFECT_API_AUTH_STRING" in error
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: locked.password}):
            lists_go_on_past_a_page()
        monkeypatch.setenv("PREFECT_API_URL", url.replace("//", f"//{locked.password}@"))
        assert records("peel", grid)[0]["status"] == "ok"
