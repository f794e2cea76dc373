"""What a project delivers is current, or `status` says that it is not."""

import os
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import click
import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import (
    GRIDLAKE,
    cli,
    contents,
    decay_a_bit,
    last_attempt_at,
    project,
    query,
    records,
    running,
    wait_for_file,
    webhook,
    write,
)

from gridlake.flows.schedules import has_ticked
from gridlake.project.definition import Schedule

TOTAL = "-- stored\nselect sum(removed) as n from peel.summary"
EXPORT = 'export = { to = "out", tables = ["total"] }\n'
CHECKS = 'checks = ["tests/*.sql"]\n'


def health():
    return {(kind, name): state for kind, name, state in query("select #1, #2, #3 from health")}


def exported():
    return pl.read_parquet("out/models/total.parquet").item()


def test_a_project_s_check_holds_the_export_back():
    write("tests/few.sql", "from models.total where n > 2")
    write("tests/odd.sql", "-- severity: warn\nselect input from peel.summary where removed = 2")
    with webhook() as (port, messages):
        notify = f'notify = "json://127.0.0.1:{port}"\n'
        project({"total": TOTAL}, grids={"a": "@@\n"}, more=CHECKS + EXPORT + notify)
        started = datetime.now(UTC).replace(tzinfo=None)
        assert "the check odd warns (1 row: input=inbox/a.txt)" in cli("run").stderr
        assert query(f"select count(*) from health where checked_at > '{started}'") == [(5,)]
        assert cli("status").stdout.split()[:3] == ["state", "kind", "name"]

        write("inbox/b.txt", "@\n")
        assert "the check few failed (1 row: n=3)" in cli("run", code=1).stderr
        assert (exported(), query("from models.total")) == (2, [(3,)])
        assert health() == {
            ("job", "peel"): "ok",
            ("model", "models.total"): "ok",
            ("check", "few"): "failing",
            ("check", "odd"): "ok",
            ("export", "out"): "stale",
        }
        assert [each["input"] for each in records("status", code=1)] == [
            "inbox/a.txt",
            "inbox/b.txt",
        ]

        write("tests/few.sql", "from models.totl")
        assert "did you mean 'models.total'" in cli("run", code=1).stderr
        Path("tests/few.sql").unlink()
        cli("run")
    assert exported() == 3
    assert ("check", "few") not in health()
    titles = [each["title"] for each in messages]
    assert titles == ["gridlake: checks failing", "gridlake: checks recovered"]


def test_status_exits_1_for_a_model_or_the_export():
    project({"total": TOTAL, "reader": "from models.total"}, more=EXPORT)
    cli("run")
    write("models/total.sql", "from nope")
    cli("run", code=1)
    assert "unknown table 'nope'" in cli("status", code=1).stdout
    assert health()["model", "models.reader"] == health()["export", "out"] == "stale"
    cli("status", "--job", "peel")
    assert "did you mean 'peel'" in cli("status", "--job", "peal", code=2).stderr

    write("models/total.sql", TOTAL)
    os.rename("out", "moved")
    write("out", "a file in its way")
    cli("run", code=1)
    assert "the export out is failing" in cli("status", "--json", code=1).stderr
    Path("out").unlink()
    cli("run")
    cli("status")
    cli("forget", "inbox")
    assert "it is behind the lake" in cli("status", code=1).stdout


def test_max_age_sees_a_schedule_that_has_stopped():
    by_hand = '[jobs.by_hand]\npipeline = "peel"\ninputs = "inbox"\nsettle = 0'
    project(more=by_hand)
    write("gridlake.toml", Path("gridlake.toml").read_text() + "every = 60\n")
    cli("run")
    last_attempt_at("by_hand", hours_ago=3)
    cli("status", "--max-age", "2h")
    last_attempt_at("peel", hours_ago=3)
    assert "the job peel has had no attempt" in cli("status", "--max-age", "2h", code=1).stderr
    cli("status", "--max-age", "4h")
    assert "--max-age must be a duration" in cli("status", "--max-age", "2", code=2).stderr
    cli("run")  # an attempt that finds nothing new counts
    cli("status", "--max-age", "2h")


def test_whether_a_tick_was_missed():
    noon, hour = datetime(2027, 1, 5, 12, 10, tzinfo=UTC), timedelta(hours=1)
    for schedule, hours_to_the_next in (
        (Schedule(None, 3600, None), 1),
        (Schedule(None, 86_400, "Asia/Tokyo"), 3),
        (Schedule("0 15 * * *", None, "Europe/Paris"), 2),
    ):
        assert has_ticked(schedule, noon, noon + hours_to_the_next * hour)
        assert not has_ticked(schedule, noon, noon + (hours_to_the_next - 0.5) * hour)
    late_february = datetime(2027, 2, 22, tzinfo=UTC)
    tenths = Schedule("0 9 */10 * *", None, None)
    assert has_ticked(tenths, late_february, late_february + timedelta(days=8))
    assert not has_ticked(Schedule(None, None, None), noon, noon + 999 * hour)


def test_a_trial_delivers_nothing_and_leaves_the_lake_alone():
    write("tests/few.sql", "from models.total where n > 2")
    with webhook() as (port, messages):
        notify = f'notify = "json://127.0.0.1:{port}"\n'
        project({"total": TOTAL}, grids={"a": "@@\n"}, more=CHECKS + EXPORT + notify)
        cli("run")
        write("inbox/a.txt", "@@@\n")
        before = contents(".")
        assert "the check few failed (1 row: n=3)" in cli("run", "--trial", code=1).stderr
        assert contents(".") == before
        cli("run", "--trial", "--lake", "kept", code=1)
        assert query("from models.total", "kept") == [(3,)]
        assert "give --lake another" in cli("run", "--trial", "--lake", "lake", code=2).stderr
        assert (messages, exported()) == ([], 2)


def stopped_in(function):
    """A run that is cut off where it would call a function, and records nothing more."""
    with mock.patch(function, side_effect=KeyboardInterrupt), suppress(click.Abort):
        cli("run", code=None)


CHAIN = '[jobs.left]\npipeline = "regions"\nafter = ["peel"]\nmodel = "left"\n'
LEFT = "select run_id, input, row, col, 1 as value from peel.occupied"


@pytest.mark.slow
def test_a_follower_that_is_behind_its_parent_is_stale():
    project({"left": LEFT}, grids={"a": "@\n", "b": "@@\n"}, more=CHAIN)
    cli("run")
    cli("forget", "inbox/b.txt", "--job", "peel")
    assert "it is behind peel" in cli("status", code=1).stdout
    cli("run")
    cli("status")
    write("inbox/b.txt", "@@@\n")
    stopped_in("gridlake.project.followers.inputs_of")
    assert (health()["job", "peel"], health()["job", "left"]) == ("ok", "stale")


@pytest.mark.slow
def test_a_model_that_is_killed_while_it_runs_is_stale():
    project({"total": TOTAL}, more=EXPORT)
    cli("run")
    write("models/slow.sql", "-- stored\nselect max(md5(n::text)) from range(1e12::bigint) t(n)")
    with running(GRIDLAKE, "run"):
        wait_for_file("lake/.work/*/.draft-*")
        assert set(health().values()) == {"ok"}
    assert health()["model", "models.slow"] == health()["export", "out"] == "stale"
    Path("models/slow.sql").unlink()
    cli("run")
    cli("status")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("function", "stale"),
    [
        ("gridlake.flows.project.run_job", {"job", "model", "check", "export"}),
        ("gridlake.flows.project.run_checks", {"check", "export"}),
        ("gridlake.project.exports.keep_current", {"export"}),
    ],
)
def test_what_a_run_began_and_never_ended_is_stale(function, stale):
    write("tests/none.sql", "select 1 where false")
    project({"total": TOTAL}, more=CHECKS + EXPORT)
    cli("run")
    stopped_in(function)
    assert {kind for (kind, _), state in health().items() if state == "stale"} == stale


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("harm", "cause"),
    [(Path.unlink, "total.parquet is missing"), (decay_a_bit, "total.parquet has been changed")],
)
def test_an_export_with_a_missing_or_changed_file_is_stale(harm, cause):
    project({"total": TOTAL}, more=EXPORT)
    cli("run")
    harm(Path("out/models/total.parquet"))
    assert cause in cli("status", code=1).stdout
    assert health()["export", "out"] == "stale"
    cli("run")
    cli("status")


def test_status_lists_what_is_pending_beside_the_config(monkeypatch):
    project({"total": TOTAL}, more=f'{EXPORT}notify = "${{HOOK}}"\n')
    with webhook() as (port, _), monkeypatch.context() as patch:
        patch.setenv("HOOK", f"json://127.0.0.1:{port}")
        cli("run")
    assert "pending" not in cli("status").stdout
    write("inbox/a.txt", "@\n")
    write("inbox/b.txt", "@\n")
    shown = [line.split()[1:4] for line in cli("status").stdout.splitlines() if "pending" in line]
    assert shown == [
        ["peel", "inbox/a.txt", "run"],
        ["peel", "inbox/b.txt", "run"],
        ["model", "models.total", "build"],
        ["export", "models.total", "write"],
    ]
    states = [(each["state"], each["pending"]) for each in records("status")]
    assert states == [("ok", "run"), ("pending", "run")]
    for mistake in ("treshold = 3\n", "[jobs"):
        write("gridlake.toml", Path("gridlake.toml").read_text() + mistake)
        assert "the config is failing" in cli("status", code=1).stderr


STATEFUL = """
lake = "lake"
models = "models"
checks = ["tests"]
export = {{ to = "out", tables = ["peel.summary", "regions.summary", "total"] }}
[jobs.rolls]
pipeline = "peel"
inputs = ["inbox"]
on_missing = "retire"
settle = 0
threshold = {}
[jobs.left]
pipeline = "regions"
after = ["rolls"]
model = "left"
"""
MODELS = {
    "total": [TOTAL, "-- stored\nselect count(*) as n from peel.removals", "from nope"],
    "left": [
        "select run_id, input, row, col, 1 as value from peel.occupied",
        "select run_id, input, row, col, round as value from peel.removals",
        "from peel.cells where error('broken')",
    ],
}
PICK = st.integers(0, 999)


class Project(RuleBasedStateMachine):
    """Each rule makes a few changes and then runs, because a run takes far longer than they do."""

    @initialize()
    def start(self):
        os.chdir(tempfile.mkdtemp(dir=self.home))
        self.causes, self.damaged = {}, False
        for change in (self.input, self.model, self.check, self.config):
            change(0)
        self.model(1)
        self.run()

    def input(self, pick):
        name, text = f"inbox/{'ab'[pick % 2]}.txt", ["@@@\n@@@\n", "@.@\n", "x\n"][pick // 2 % 3]
        write(name, text)
        self.causes[name] = "unknown symbol" if text == "x\n" else None

    def model(self, pick):
        name, form = list(MODELS)[pick % 2], pick // 2 % 3
        write(f"models/{name}.sql", MODELS[name][form])
        self.causes[name] = f"{name}.sql" if form == 2 else None

    def check(self, pick):
        write("tests/gate.sql", f"select 1 where {pick % 3} = 1")
        self.causes["gate"] = "the check gate failed" if pick % 3 == 1 else None

    def config(self, pick):
        write("gridlake.toml", STATEFUL.format(2 + pick % 3))

    def files(self, pick):
        found = sorted([*Path().glob("lake/**/*.parquet"), *Path().glob("out/*/*")], key=str)
        return [found[pick % len(found)]] if found else []

    def delete(self, pick):
        for path in self.files(pick) if pick % 2 else Path().glob("inbox/b.txt"):
            path.unlink()
            self.causes.pop(str(path), None)

    def damage(self, pick):
        for path in self.files(pick):
            decay_a_bit(path)
            self.damaged = True

    @rule(
        changes=st.lists(
            st.tuples(
                st.sampled_from(["input", "model", "check", "config", "delete", "damage"]), PICK
            ),
            min_size=1,
            max_size=3,
        )
    )
    def change_and_run(self, changes):
        for name, pick in changes:
            getattr(self, name)(pick)
        self.run()

    def run(self):
        ran, status = cli("run", code=None), cli("status", code=None)
        causes = [cause for cause in self.causes.values() if cause]
        if status.returncode:
            possible = [*causes, "damage"] if self.damaged else causes
            assert any(cause in status.stdout for cause in possible), status.stdout
            return
        assert (ran.returncode, causes) == (0, [])
        anew = Path(tempfile.mkdtemp(dir=self.home))
        for path in (Path("gridlake.toml"), *Path().glob("[imt]*/*")):
            write(anew / path, path.read_bytes())
        cli("run", anew)
        for path in (anew / "out").glob("*/*"):
            found, expected = (
                pl.read_parquet(each).drop("run_id", strict=False).sort(pl.all())
                for each in (path.relative_to(anew), path)
            )
            assert found.equals(expected), path
        self.compared.append(anew)


@pytest.mark.slow
def test_an_export_equals_that_of_a_new_lake_or_status_names_the_cause():
    Project.home, Project.compared = Path.cwd(), []
    examples = settings().max_examples // 4
    run_state_machine_as_test(
        Project, settings=settings(max_examples=examples, stateful_step_count=6)
    )
    assert len(Project.compared) > examples
