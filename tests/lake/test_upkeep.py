import os
import shutil
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from support import WORKED_EXAMPLE, cli, contents, project, query, records, write

import gridlake
from gridlake.engine import source
from gridlake.flows import batch
from gridlake.lake.records import seconds_ago
from gridlake.lake.store import Lake
from gridlake.lake.upkeep import forget

STATES = "select input, state from inputs"
TOTAL = "select sum(removed) from peel.summary"


def add_key(line):
    write("gridlake.toml", f"{Path('gridlake.toml').read_text()}{line}\n")


def test_a_file_that_has_gone_is_reported_under_keep_and_leaves_under_retire():
    project({"total": f"-- stored\n{TOTAL}"})
    cli("run")
    os.rename("inbox/a.txt", "inbox/b.txt")
    assert "keep 1 input (inbox/a.txt)" in cli("run", "--on-missing", "keep").stderr
    assert query(STATES) == [("inbox/a.txt", "missing"), ("inbox/b.txt", "ok")]
    add_key('on_missing = "retire"')
    assert [each["action"] for each in records("run", "--dry-run")] == ["retire", "skip", "build"]
    assert "retired 1 input (inbox/a.txt)" in cli("run").stderr
    assert query(TOTAL) == query("from models.total") == [(43,)]


@pytest.mark.sweep
@pytest.mark.parametrize("inputs", ["share", "share/*.txt", "share/**/*.txt", "share/a.txt"])
def test_a_folder_that_is_absent_retires_nothing(inputs):
    write("share/a.txt", "@\n")

    def tick():
        gridlake.batch("peel", inputs, on_missing="retire")
        return query(f"{STATES} where input = 'share/a.txt'")[0][1], query(TOTAL)[0][0]

    assert tick() == ("ok", 1)
    os.rename("share", "unmounted")
    assert tick() == ("missing", 1)
    os.rename("unmounted", "share")
    assert tick() == ("ok", 1)
    assert query("from inputs where state = 'failing'") == []
    os.remove("share/a.txt")
    assert tick() == ("retired", None)


def test_a_folder_that_cannot_be_read_retires_nothing(monkeypatch):
    gridlake.batch("peel", write("share/a.txt", "@\n").parent, on_missing="retire")
    os.remove("share/a.txt")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root can read any folder
    gridlake.batch("peel", "share", on_missing="retire")
    assert query(STATES) == [("share/a.txt", "missing")]


def test_a_one_off_run_and_another_job_miss_nothing():
    gridlake.peel(write("a.txt", "@\n"))
    gridlake.peel(write("b.txt", "@\n"))
    gridlake.batch("peel", "b.txt", job="other", on_missing="retire")
    assert {state for _, state in query(STATES)} == {"ok"}


def test_status_puts_trouble_first_and_follows_a_check():
    project(grids={"a": "@\n", "b": WORKED_EXAMPLE})
    cli("run")
    [first, _] = records("status")
    assert list(first) == [
        "pipeline",
        "job",
        "input",
        "state",
        "run_id",
        "error",
        "since",
        "pending",
    ]
    check = write("quick.sql", "from peel.rounds where round > 1")
    cli("run", "--checks", check, code=1)
    failing, sound = records("status", code=1)
    assert (failing["input"], failing["state"], sound) == ("inbox/b.txt", "failing", first)
    assert "the check quick failed" in failing["error"]
    assert query(f"{TOTAL} where run_id = '{failing['run_id']}'") == [(43,)]
    assert "failing" in cli("status", code=1).stdout.splitlines()[2]
    cli("run")
    recovered = records("status")[1]
    assert (recovered["state"], recovered["run_id"]) == ("ok", failing["run_id"])
    assert recovered["since"] > failing["since"]


def test_forget_takes_paths_names_folders_and_patterns():
    names = ["in/a.txt", "in/b.csv", "in/deep/c.txt", "d.txt"]
    gridlake.batch("peel", [write(name, "@\n") for name in names])
    gridlake.regions("d.txt")

    def would_go(*arguments):
        before = contents("lake")
        lines = cli("forget", "--dry-run", *arguments).stdout.splitlines()
        assert contents("lake") == before
        return lines[:-1]

    assert would_go(Path("in/a.txt").absolute()) == would_go("in/*.txt") == ["peel: in/a.txt"]
    assert len(would_go("./in/")) == len(would_go("in/**")) == 3
    assert would_go("in/**/*.txt") == ["peel: in/a.txt", "peel: in/deep/c.txt"]
    assert would_go("d.txt") == ["peel: d.txt", "regions: d.txt"]
    assert would_go("--job", "regions") == ["regions: d.txt"]
    assert "did you mean 'd.txt'" in cli("forget", "in", "e.txt", code=2).stderr
    assert "name the inputs" in cli("forget", code=2).stderr
    assert query(TOTAL) == [(4,)]
    assert cli("forget", "in").stdout.endswith("retired 3 inputs\n")
    assert gridlake.peel("in/a.txt").status == "ok"
    assert query(TOTAL) == [(2,)]


def test_one_run_or_an_earlier_time_shows_in_every_table():
    project({"total": f"-- stored\n{TOTAL}"})
    [first] = records("run")
    then = datetime.now(UTC)
    write("inbox/a.txt", "@@\n")
    cli("run")
    rounds = "select count(*) as rounds, (from models.total) as total from peel.rounds"
    elsewhere = then.astimezone(timezone(timedelta(hours=-7))).isoformat()
    for flag in (["--run", first["run_id"][:21]], ["--as-of", elsewhere]):
        assert records("sql", rounds, *flag) == [{"rounds": 9, "total": 43}]
    assert records("sql", "from peel.rounds", "--as-of", "2020-01-31") == []
    with gridlake.connect(run=first["run_id"]) as lake:
        assert lake.execute("select count(*) from peel.occupied").fetchall() == [(71,)]
    filtered = cli("sql", f"from peel.rounds where run_id = '{first['run_id']}'")
    assert f"give --run {first['run_id']}" in filtered.stderr
    assert "or a time such as" in cli("sql", rounds, "--as-of", "yesterday", code=2).stderr

    cli("prune")
    with pytest.raises(gridlake.LakeError, match="been pruned"):
        gridlake.Result("", "", "", "", "ok", Path(first["path"]), None).table("rounds")
    assert "been pruned" in cli("sql", rounds, "--run", first["run_id"], code=1).stderr
    assert "been pruned" in cli("sql", rounds, "--as-of", elsewhere, code=1).stderr


def test_age_counts_from_when_a_run_was_superseded(monkeypatch):
    def run_days_ago(days, name, content, **options):
        for module in ("records", "upkeep"):
            monkeypatch.setattr(
                f"gridlake.lake.{module}.seconds_ago", lambda s: seconds_ago(s + days * 86_400)
            )
        monkeypatch.setattr(batch, "now", lambda: str(datetime.now(UTC) - timedelta(days)))
        return gridlake.peel(write(name, content), **options).run_id

    oldest = run_days_ago(100, "a.txt", "@\n")
    old = run_days_ago(50, "a.txt", "@@\n")
    for days in (99, 98):
        run_days_ago(days, "b.txt", "@" * days, job="other")
    run_days_ago(10, "a.txt", "@@@\n")
    before = contents("lake")
    shown = cli("prune", "--older-than", "30d", "--dry-run").stdout
    assert (oldest in shown, old in shown, "would drop 2 runs" in shown) == (True, False, True)
    assert contents("lake") == before
    assert "must be a duration" in cli("prune", "--older-than", "30", code=2).stderr

    run_days_ago(0, "a.txt", "@@@\n", retain="30d")
    assert query("select job, count(*) from runs group by 1 order by 1") == [
        ("other", 2),
        ("peel", 2),
    ]
    with gridlake.connect(as_of=datetime.now(UTC) - timedelta(29)) as lake:
        assert lake.execute(f"{TOTAL} where job = 'peel'").fetchall() == [(2,)]


def test_a_moved_project_keeps_its_retirements():
    gridlake.batch("peel", [write("p/a.txt", "@\n"), write("p/b.txt", "@@\n")], lake="p/lake")
    cli("forget", "p/a.txt", "--lake", "p/lake")
    shutil.copytree("p", "q", copy_function=shutil.copy)  # which gives every file a new time
    assert query(STATES, "q/lake") == [("a.txt", "retired"), ("b.txt", "ok")]


def test_as_of_a_time_during_a_run_shows_the_run_before_it():
    for content in ("@\n", "@@\n"):
        gridlake.peel(write("a.txt", content))
    [(started, finished)] = query("select started_at, finished_at from runs where is_current")
    for time, removed in ((started + (finished - started) / 2, 1), (finished, 2)):
        with gridlake.connect(as_of=time) as lake:
            assert lake.execute(TOTAL).fetchall() == [(removed,)]


def test_since_is_when_an_input_came_into_its_state():
    def tick(content):
        """The state after a run, and whether its `since` lies within that run."""
        write("in/a.txt", content) if content else Path("in/a.txt").unlink(missing_ok=True)
        before = datetime.now(UTC).replace(tzinfo=None)
        gridlake.batch("peel", "in", on_missing="keep")
        [(state, since)] = query("select state, since from inputs")
        return state, before <= since <= datetime.now(UTC).replace(tzinfo=None)

    assert tick("@\n") == ("ok", True)
    assert query("select since from inputs") == query("select finished_at from runs")
    assert tick("@\n") == ("ok", False)
    assert tick("x\n") == ("failing", True)
    assert tick("y\n") == ("failing", False)  # it has been failing since the first of them
    assert tick("@\n") == ("ok", True)
    assert tick(None) == ("missing", True)
    assert tick(None) == ("missing", False)
    before = datetime.now(UTC).replace(tzinfo=None)
    cli("forget", "in/a.txt")
    assert query(f"select state, since >= '{before}' from inputs") == [("retired", True)]


def test_an_input_that_is_retired_during_its_attempt_stays_retired(monkeypatch):
    gridlake.peel(write("a.txt", "@\n"))
    honest = source.read_grid

    def overtaken(*arguments, **options):
        forget(Lake.open(None), ["a.txt"], job=None)
        return honest(*arguments, **options)

    monkeypatch.setattr(source, "read_grid", overtaken)
    gridlake.peel(write("a.txt", "@@\n"))
    assert (query(STATES), query(TOTAL)) == ([("a.txt", "retired")], [(None,)])
    [entry] = Lake.open(None).ledger().inputs.values()
    assert entry.latest_run is None
