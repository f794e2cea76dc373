import errno
import re
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
from support import (
    CASES,
    ROOT,
    WORKED_EXAMPLE,
    ask,
    cli,
    eventually,
    free_port,
    project,
    query,
    records,
    tasks_of,
    webhook,
    write,
)

import gridlake
from gridlake.flows import apply_flow, bingo_flow, peel_flow, project_flow, regions_flow
from gridlake.lake import parquet
from gridlake.lake.records import digest
from gridlake.lake.store import Lake

pytestmark = pytest.mark.usefixtures("api")


def finished_tasks(api, state, count):
    def all_there():
        tasks = tasks_of(api, state.state_details.flow_run_id)
        done = [task for task in tasks if task["state_type"] in ("COMPLETED", "FAILED")]
        return len(done) >= count and tasks

    return eventually(all_there, 60, pause=0.3)


def artifact_of(api, state):
    flow_run = {"id": {"any_": [str(state.state_details.flow_run_id)]}}
    [artifact] = ask(api, "artifacts", flow_runs=flow_run)
    return artifact["data"]


@pytest.mark.parametrize(
    ("flow", "case", "steps", "answer"),
    [
        (peel_flow, "peel_worked_example", "removals", ("removed", 43)),
        (regions_flow, "regions_nested", "pieces seams labels summary", ("sides_price", 232)),
        (bingo_flow, "bingo_crlf", "wins summary", ("last_score", 44370)),
    ],
)
def test_the_steps_are_tasks(api, flow, case, steps, answer):
    state = flow(CASES / f"{case}.txt", return_state=True)
    [result] = state.result()
    assert result.summary[answer[0]] == answer[1]
    expected = ["load", "cells", *steps.split(), "audit", "publish"]
    tasks = finished_tasks(api, state, len(expected))
    assert [task["name"].partition(":")[0] for task in tasks] == expected
    assert {task["state_type"] for task in tasks} == {"COMPLETED"}
    assert str(answer[1]) in artifact_of(api, state)
    own = {"flow_run_id": {"any_": [str(state.state_details.flow_run_id)]}}
    eventually(lambda: str(answer[1]) in str(ask(api, "logs", logs=own)), 60, pause=0.3)


def test_a_user_s_pipeline_has_a_task_for_each_table(api):
    folder = ROOT / "examples/pipelines/life"
    state = apply_flow(folder, folder / "glider.txt", options={"generations": 4}, return_state=True)
    assert state.result()[0].summary.at_end == 5
    expected = ["load", "cells", "lives", "summary", "audit", "publish"]
    tasks = finished_tasks(api, state, len(expected))
    assert [task["name"].partition(":")[0] for task in tasks] == expected


def test_each_step_of_a_call_is_a_task(api):
    folder = ROOT / "examples/pipelines/core"
    state = apply_flow(folder, folder / "rolls.txt", return_state=True)
    assert state.result()[0].summary.islands == 2
    expected = [
        *("load", "cells"),
        *(f"peel(cells): {step}" for step in ("load", "cells", "removals", "audit")),
        "remaining",
        *(f"regions(remaining): {step}" for step in ("load", "cells", "pieces", "seams")),
        *(f"regions(remaining): {step}" for step in ("labels", "summary", "audit")),
        *("islands", "summary", "audit", "publish"),
    ]
    tasks = finished_tasks(api, state, len(expected))
    assert [task["name"].rpartition(": ")[0] for task in tasks] == expected
    assert {task["state_type"] for task in tasks} == {"COMPLETED"}


def test_a_bad_input_fails_the_flow_run_and_is_not_retried(api):
    write("in/{a}|<b>[c](d).txt", "@x\n")
    write("in/good.txt", WORKED_EXAMPLE)
    state = peel_flow("in", return_state=True)
    assert state.is_failed()
    assert "line 1, column 2: unknown symbol" in state.message
    [failed] = [task for task in finished_tasks(api, state, 6) if task["state_type"] == "FAILED"]
    assert (failed["name"], failed["run_count"]) == ("load: in/{a}|<b>[c](d).txt", 1)
    assert query("select removed from peel.summary") == [(43,)]
    assert not set("<[") & set(artifact_of(api, state))
    with pytest.raises(gridlake.InputError):
        peel_flow("in")


def test_a_caller_can_have_the_good_results_beside_the_failures():
    files = [write("bad.txt", "@x\n"), write("good.txt", WORKED_EXAMPLE)]
    bad, good = peel_flow(files, raise_on_failure=False)
    assert (bad.status, bad.error.line, good.summary.removed) == ("failed", 1, 43)


def test_a_generator_of_paths():
    write("in/a.txt", "@\n")
    write("in/b.txt", "@@\n")
    assert len(peel_flow(Path("in").glob("*.txt"))) == 2
    assert len(peel_flow.with_options(retries=1)(inputs=map(str, Path("in").iterdir()))) == 2


def test_a_job_that_cannot_start_is_one_alert(monkeypatch):
    grid = write("grid.txt", "@\n")
    with webhook() as (port, messages):
        monkeypatch.setenv("GRIDLAKE_NOTIFY", f"json://127.0.0.1:{port}")
        for text in ("from nope", "from nope", "from peel.cells where false"):
            settings = {"checks": [str(write("check.sql", text))]}
            peel_flow(grid, settings=settings, export={"to": "out"}, return_state=True)
    assert [each["type"] for each in messages] == ["failure", "success"]
    assert "check.sql" in messages[0]["message"]
    assert Path("out/peel/summary.parquet").exists()


def test_a_passing_fault_is_retried(api, monkeypatch):
    honest, faults = parquet.write, [OSError(errno.EIO, "Input/output error")]

    def flaky(table, *arguments):
        if table.name == "cells" and faults:
            raise faults.pop()
        honest(table, *arguments)

    monkeypatch.setattr(parquet, "write", flaky)
    state = peel_flow(write("grid.txt", "@\n"), return_state=True)
    assert state.is_completed()
    assert [each["run_count"] for each in finished_tasks(api, state, 5)] == [1, 2, 1, 1, 1]


def test_many_rounds_and_bands_make_no_more_tasks(api):
    source = write("strip.txt", "@@\n" * 600)
    state = peel_flow(source, settings={"band_rows": 50}, return_state=True)
    assert state.result()[0].summary.rounds == 300
    assert len(finished_tasks(api, state, 5)) == 5


def test_on_a_schedule_an_empty_inbox_is_no_failure_and_runs_do_not_overlap():
    assert peel_flow("inbox/*.txt", return_state=True).is_failed()
    assert peel_flow("inbox/*.txt", unattended=True, return_state=True).name == "Completed"
    with Lake.open(None).lock(f"job-{digest('peel', 'peel')}"):
        assert peel_flow("inbox/*.txt", unattended=True, return_state=True).name == "Skipped"


def test_commands_use_the_server_that_is_set(api, monkeypatch):
    write("good.txt", "AB\n")
    good, bad = records("regions", "good.txt", write("bad.txt", ""), "--job", "set", code=1)
    assert (good["regions"], bad["status"]) == (2, "failed")
    [run] = [each for each in ask(api, "flow_runs") if each["parameters"].get("job") == "set"]
    assert run["state_type"] == "FAILED"
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    assert "cannot reach the Prefect server" in cli("regions", "good.txt", code=1).stderr


@pytest.mark.parametrize(
    ("engine", "transform"),
    [
        (
            "polars",
            {
                "pieces": {"load", "cells"},
                "seams": {"load", "pieces"},
                "labels": {"load", "seams"},
                "sides": {"load", "labels"},
                "summary": {"load", "labels"},
                "audit": {"sides", "summary"},
            },
        ),
        (
            "sql",
            {
                "labels": {"load", "cells"},
                "sides": {"labels"},
                "regions": {"load", "cells", "labels"},
                "summary": {"load", "regions"},
                "audit": {"sides", "summary"},
            },
        ),
    ],
)
def test_prefect_knows_the_upstream_tasks_of_each_task(api, engine, transform):
    expected = {"load": set(), "cells": {"load"}, **transform}
    expected |= {"checks": {"audit"}, "publish": {"checks"}}
    files = [write("a.txt", "AB\n"), write("b.txt", "AA\n")]
    check = write("check.sql", "from regions.regions where area > 2")
    settings = {"engine": engine, "store": "sides", "checks": [str(check)]}
    state = regions_flow(files, settings=settings, return_state=True)
    tasks = finished_tasks(api, state, 2 * len(expected))
    names = {task["id"]: task["name"] for task in tasks}
    assert {
        task["name"]: {names[each["id"]] for each in task["task_inputs"].get("wait_for", [])}
        for task in tasks
    } == {
        f"{step}: {file}": {f"{each}: {file}" for each in upstream}
        for step, upstream in expected.items()
        for file in files
    }


def test_a_flow_publishes_a_folder_of_models():
    write("models/total.sql", "-- stored\nselect sum(removed) from peel.summary")
    peel_flow(write("a.txt", "@@\n"), models="models")
    peel_flow(write("b.txt", "@\n"))
    assert query("from models.total") == [(3,)]
    write("models/typo.sql", "from nope")
    with pytest.raises(gridlake.ModelError, match=r"models/typo\.sql"):
        peel_flow(write("c.txt", "@\n"), models="models")
    assert query("from models.total") == [(4,)]


@pytest.mark.parametrize("start", ["flow", "command"])
def test_a_project_is_its_jobs_then_its_models_then_its_export(api, start):
    models = {"total": "-- stored\nselect sum(removed) from peel.summary"}
    first = '[jobs.first]\npipeline = "regions"\ninputs = ["inbox", "absent.txt"]\nsettle = 0'
    project(models, more=f'[export]\nto = "out"\ntables = ["total"]\n{first}')
    config = str(Path("gridlake.toml").absolute())
    if start == "flow":
        with pytest.raises(gridlake.InputError, match=r"absent\.txt"):
            project_flow(config)
    else:
        assert "exported 1 file" in cli("run", code=1).stdout
    assert pl.read_parquet("out/models/total.parquet").item() == 43

    runs = ask(api, "flow_runs", flows={"name": {"any_": ["gridlake-project"]}})
    [run] = [each for each in runs if each["parameters"]["config"] == config]
    assert run["state_type"] == "FAILED"

    def all_ended():
        tasks = [each for each in tasks_of(api, run["id"]) if each["end_time"]]
        return len(tasks) == 4 and sorted(tasks, key=lambda each: each["start_time"])

    steps = eventually(all_ended, 60, pause=0.3)
    names = [re.split(r"-\w+$|:", each["name"])[0] for each in steps]
    assert names == ["gridlake-regions", "gridlake-peel", "models", "export"]
    assert [each["state_type"] for each in steps] == ["FAILED", *["COMPLETED"] * 3]
    for earlier, later in pairwise(steps):
        assert earlier["end_time"] <= later["start_time"]
    assert [each["id"] for each in steps[3]["task_inputs"]["wait_for"]] == [steps[2]["id"]]
    [job] = ask(api, "flow_runs", flow_runs={"parent_task_run_id": {"any_": [steps[1]["id"]]}})
    assert job["parameters"]["job"] == "peel"
    assert re.fullmatch(r"project 20.* peel 20\d\d-.*", f"{run['name']} {job['name']}")
    if start == "flow":
        assert [each.status for each in project_flow(jobs=["peel"])] == ["unchanged"]


def test_a_flow_goes_from_a_bucket_to_a_bucket_and_shows_no_credential(api, bucket):
    bucket.put("in/a.txt", "@@\n")
    export = {"to": f"{bucket.url}/out", "tables": ["peel.summary"], "layout": "by_input"}
    state = gridlake.flows.peel_flow(
        f"{bucket.url}/in/*.txt", lake="lake", export=export, return_state=True
    )
    assert state.is_completed()
    assert len(bucket.keys("out/peel/summary")) == 1
    [run] = ask(
        api, "flow_runs", flow_runs={"id": {"any_": [str(state.state_details.flow_run_id)]}}
    )
    assert bucket.url in str(run)
    assert "dummy-" not in str([run, ask(api, "logs"), ask(api, "artifacts")])
