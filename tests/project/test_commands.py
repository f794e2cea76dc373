import re
from pathlib import Path

from support import cli, contents, project, query, records, write


def test_init_writes_a_project_that_runs_and_overwrites_nothing():
    cli("init", "p")
    assert Path("p/.gitignore").read_text().split() == ["/lake/", "/out/", "/try/"]
    assert "models.slowest: published" in cli("run", "p").stdout
    assert query("select input, rounds from models.slowest", "p/lake")[0] == ("inbox/south.txt", 4)
    write("p/inbox/empty.txt", "..\n")
    assert "grid_is_not_empty failed" in cli("run", "p", "--settle", 0, code=1).stderr

    write("q/models/slowest.sql", "mine")
    before = contents("q")
    assert "is there already" in cli("init", "q", code=2).stderr
    assert contents("q") == before


def test_every_command_finds_the_lake_of_the_project(monkeypatch):
    project()
    write("gridlake.toml", Path("gridlake.toml").read_text().replace('"lake"', '"data"'))
    cli("run")
    cli("regions", "inbox/a.txt")
    assert records("sql", "select count(*) as n from runs") == [{"n": 2}]
    assert query("select count(*) from runs", lake=None) == [(2,)]
    assert not Path("lake").exists()
    monkeypatch.setenv("GRIDLAKE_LAKE", "other")
    assert "no lake at" in cli("runs", code=1).stderr
    assert len(records("runs", "--lake", "data")) == 2
    monkeypatch.delenv("GRIDLAKE_LAKE")
    write("gridlake.toml", "lake = ")
    assert "gridlake.toml: Invalid value" in cli("runs", code=2).stderr


def dry_run(*flags, code=0):
    before = contents(".")
    found = records("run", "--dry-run", *flags, code=code)
    assert contents(".") == before
    return {
        each["name"] or Path(each["input"]).stem: (each["action"], each["reason"]) for each in found
    }


def test_a_dry_run_says_what_would_run_and_why():
    total = "-- stored\nselect sum(removed) from peel.summary"
    project({"total": total}, grids=dict.fromkeys("abc", "@\n"))
    assert dry_run()["a"] == ("run", "it has no current run")
    assert dry_run()["models.total"] == ("build", "it is new, or its SQL has changed")
    write("inbox/c.txt", "x\n")
    cli("run", code=1)
    write("inbox/b.txt", "@@\n")
    found = dry_run()
    assert found["a"] == ("skip", "it is unchanged")
    assert found["b"] == ("run", "its content has changed")
    assert found["c"][1].startswith("it failed last time: inbox/c.txt: line 1")
    assert "models.total  build  what it reads has changed" in cli("run", "--dry-run").stdout
    assert dry_run("--store", "rounds")["a"] == ("run", "its run has not stored rounds")
    assert dry_run("--checks", write("new.sql", "from peel.rounds"))["a"][0] == "check"
    write("gridlake.toml", Path("gridlake.toml").read_text() + "threshold = 3\n")
    write("models/typo.sql", "from nope")
    assert dry_run(code=1)["a"] == ("run", "threshold has changed from 4 to 3")


def test_a_dry_run_covers_the_export():
    project({"one": "select 1"}, more='export = { to = "out", tables = ["peel.rounds", "models"] }')
    assert dry_run()["peel.rounds"][0] == "write"
    cli("run")
    assert dry_run() == {"a": ("skip", "it is unchanged")}
    Path("models/one.sql").unlink()
    write("models/two.sql", "select 2")
    write("out/models/two.parquet", "mine")
    Path("out/peel/rounds.parquet").unlink()
    found = [
        (each["kind"], each["name"], each["action"]) for each in records("run", "--dry-run", code=1)
    ]
    assert found[1:] == [
        ("model", "models.one", "delete"),
        ("model", "models.two", "build"),
        ("export", "models.two", "fail"),
        ("export", "peel.rounds", "write"),
        ("export", "models/one.parquet", "delete"),
    ]


def test_the_lineage_reaches_from_a_model_to_the_cells():
    project({"it's <new>": "from peel.rounds"})
    cli("run")
    chart = cli("tables", "--graph", "models").stdout
    assert chart.startswith("flowchart LR\n")
    assert 'peel.cells[("peel.cells")]' in chart
    [node] = re.findall(r'(\w+)\["models\.it#39;s #60;new#62;"\]', chart)
    assert f"peel.rounds --> {node}" in chart
    assert "regions" not in chart
    [labels] = records("tables", "regions.labels")
    assert labels["reads"] == ["regions.cells", "regions.parameters", "regions.zone_cells"]
