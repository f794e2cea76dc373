import subprocess
import sys
from pathlib import Path

import pytest
from support import CASES, WORKED_EXAMPLE, cli, example_project, query, records, webhook, write

import gridlake
from gridlake.cli import cli as group


def test_json_has_a_line_for_each_input_and_a_bad_one_stops_no_other():
    write("in/a.txt", "@@\n@\n@@\n")
    write("in/b.txt", WORKED_EXAMPLE)
    write("in/c.txt.part", "@")
    write("in/.hidden", "@")
    bad, good, missing, piped = records(
        "peel", "in", "in/b.*", "nope.txt", "-", input="@\n", code=1
    )
    assert good == {
        "input": "in/b.txt",
        "pipeline": "peel",
        "job": "peel",
        "run_id": good["run_id"],
        "status": "ok",
        "path": str(Path("lake/peel", good["run_id"]).absolute()),
        "occupied": 71,
        "accessible": 13,
        "removed": 43,
        "remaining": 28,
        "rounds": 9,
        "notes": [],
    }
    assert list(bad) == ["input", "pipeline", "job", "run_id", "status", "path", "error", "notes"]
    assert bad["error"].startswith("in/a.txt: line 2, column 2: ragged row")
    assert missing["error"] == "nope.txt: no such file or directory"
    assert (piped["input"], piped["removed"]) == ("-", 1)


def test_people_are_told_the_parts_and_all_tied_winners():
    out = cli("bingo", CASES / "bingo_tie_first_and_last.txt").stdout
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {"first_score 30690 part 1", "last_score 90090 part 2"} <= set(lines)
    assert "2 boards tie: 1 (row 0, score 30690), 2 (row 0, score 90090)" in out


def test_a_file_name_cannot_steer_the_terminal():
    out = cli("peel", write("[bold]\x1b[2J.txt", "@\n")).stdout
    assert "[bold]\\x1b[2J.txt" in out
    [part] = Path("lake/peel").glob("*/cells/*")
    part.unlink()
    assert "warning: [bold]\\x1b[2J.txt is left out" in cli("runs").stderr


def test_a_pattern_that_matches_nothing():
    assert "no file matches" in cli("peel", "inbox/*.txt", code=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [["peel"], ["peel", "x", "--neighbours", "5"], ["regions", "x", "--memory", "lots"],
     ["bingo", "x", "--win", "rows,zigzag"], ["run", "nope.toml"], ["tables", "nope"]],
)  # fmt: skip
def test_bad_usage(arguments):
    assert cli(*arguments, code=2).stderr
    assert not Path("lake").exists()


def test_where_the_lake_is(monkeypatch):
    write("grid.txt", "@\n")
    write(
        "sub/gridlake.toml",
        'lake = "own"\n[jobs.a]\npipeline = "peel"\ninputs = "../*.txt"\nsettle = 0',
    )
    monkeypatch.setenv("GRIDLAKE_LAKE", "from-env")
    for arguments, lake in (
        (["peel", "grid.txt"], "from-env"),
        (["run", "sub"], "sub/own"),
        (["run", "sub/gridlake.toml", "--lake", "given"], "given"),
    ):
        assert Path(records(*arguments)[0]["path"]).parent.parent == Path(lake).absolute()


def test_the_example_jobs():
    config = example_project()
    assert len(records("run", config, "--lake", "lake", "--job", "garden")) == 2
    statuses = [each["status"] for each in records("run", config, "--lake", "lake")]
    assert statuses == ["ok", "ok", "unchanged", "unchanged", *["ok"] * 4]
    assert query("select engines_agree from models.engines_agree") == [(True,)] * 2
    assert query("select max(area) from regions.summary") == [(140 * 140,)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('pipeline = "peel"\ntreshold = 3', "unknown key 'treshold'; did you mean 'threshold'?"),
        ('pipeline = "peel"\ncorn = "* * * * *"', "unknown key 'corn'; did you mean 'cron'?"),
        ('pipeline = "peel"\nconnectivity = 8', "unknown key 'connectivity'"),
        ('pipeline = "peal"', "unknown pipeline 'peal'"),
        ("", "key 'pipeline' is missing"),
        ('pipeline = "peel"\ncron = "61 * * * *"', "key 'cron'"),
        ('pipeline = "peel"\ncron = "* * * * *"\nevery = 5', "key 'cron' or key 'every'"),
        ('pipeline = "peel"\nevery = 0', "key 'every'"),
        ('pipeline = "peel"\ntimezone = "Mars/Olympus"', "key 'timezone'"),
        ('pipeline = "peel"\nthreshold = "4"', "threshold must be a whole number"),
        ('pipeline = "bingo"\nmasks = "nope.txt"', "nope.txt: no such file"),
    ],
)
def test_config_mistakes_are_refused_before_anything_runs(lines, message):
    from gridlake.project.config import load

    write("grid.txt", "@\n")
    good = '[jobs.good]\npipeline = "peel"\ninputs = ["grid.txt"]\n'
    config = write("gridlake.toml", f'{good}[jobs.bad]\ninputs = ["grid.txt"]\n{lines}\n')
    with pytest.raises(gridlake.UsageError, match="job 'bad': ") as caught:
        load(config)
    assert message in str(caught.value)
    if "treshold" in lines:
        assert all(message in cli(command, code=2).stderr for command in ("run", "serve"))
        assert not Path("lake").exists()


def test_help_has_an_example_for_each_command():
    assert cli("--version").stdout == f"gridlake {gridlake.__version__}\n"
    for name in group.commands:
        assert f"Example:\n    gridlake {name}" in cli(name, "--help").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"polars", "duckdb", "numpy", "prefect"}), (["peel", "grid.txt"], {"prefect"})],
)
def test_what_is_not_imported(arguments, unwanted):
    write("grid.txt", "@\n")
    command = [sys.executable, "-X", "importtime", "-m", "gridlake", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


def test_the_python_api_takes_one_file_or_a_batch():
    write("in/a.txt", WORKED_EXAMPLE)
    result = gridlake.peel("in/a.txt")
    assert result.summary.removed == result.summary["removed"] == 43
    for call in (lambda: gridlake.peel("in"), lambda: result.table("sides")):
        with pytest.raises(gridlake.UsageError):
            call()
    with pytest.raises(gridlake.UsageError, match="did you mean 'threshold'"):
        gridlake.peel("in/a.txt", treshold=3)


def test_many_unchanged_inputs_are_counted_and_not_listed():
    for number in range(22):
        write(f"in/{number}.txt", "@\n")
    assert cli("peel", "in").stdout.count(".txt") == 22
    write("in/7.txt", "@@\n")
    shown = cli("peel", "in").stdout
    assert ("21 are unchanged" in shown, "in/7.txt" in shown, shown.count(".txt")) == (
        True,
        True,
        1,
    )


def test_a_flag_for_one_value_is_given_once():
    grid = write("grid.txt", "@@\n")
    refused = cli("peel", grid, "--threshold", 1, "--threshold", 2, code=2)
    assert "--threshold is given 2 times" in refused.stderr
    assert "--header or --no-header" in cli("peel", grid, "--header", "--no-header", code=2).stderr
    assert "--lake is given 2 times" in cli("runs", "--lake", "a", "--lake", "b", code=2).stderr


def test_a_run_that_replaces_one_with_other_options_says_so():
    grid = write("grid.txt", "@@\n")
    assert records("peel", grid)[0]["notes"] == []
    [note] = records("peel", grid, "--threshold", 1)[0]["notes"]
    assert "it replaces the last run, and threshold has changed from 4 to 1" in note
    assert records("peel", write("grid.txt", "@\n"), "--threshold", 1)[0]["notes"] == []


@pytest.mark.parametrize("flag", ["--zones", "--classes", "--checks", "--lake", ""])
@pytest.mark.parametrize("start", ["https://", "/vsicurl/https://"])
def test_a_url_in_place_of_a_file_is_not_shown(flag, start):
    with webhook() as (port, asked):
        url = f"{start}me:hunter2@127.0.0.1:{port}/a.csv?token=hunter2"
        said = cli("regions", write("grid.txt", "A"), *flag.split(), url, code=2).stderr
    assert "not a URL that starts with https:" in said
    assert ("hunter2" in said, asked) == (False, [])
