"""`--debug`: each step's rows, and the tables that are kept for `sql --run`."""

import re
import shlex
import shutil

import pytest
from support import ROOT, cli, query, records, write

EXAMPLES = ROOT / "examples/pipelines"
FLOOD = ("apply", "flood", "maze.txt", "--set", "source=S", "--set", "barrier=#")


def flood():
    shutil.copytree(EXAMPLES / "flood", "flood")
    write("maze.txt", "S.#\n...\n")


def steps_of(done):
    """By each step's name: its rows, and what follows its seconds."""
    lines = re.findall(r"(?m)^ *(\S.*?)  +(\d*) *\d+\.\d{3} *(.*)$", done.stderr)
    return {name: (rows and int(rows), remark) for name, rows, remark in lines}


def run_id_in(done):
    return re.search(r"sql --run (\S+)`", done.stderr)[1]


def rows(run_id, text):
    return [tuple(row.values()) for row in records("sql", "--run", run_id, text)]


def test_it_prints_a_loop_s_steps_and_keeps_its_working_tables():
    flood()
    cli(*FLOOD)
    done = cli(*FLOOD, "--debug", "--json")
    assert '"status": "ok"' in done.stdout and len(done.stdout.splitlines()) == 1
    assert steps_of(done) == {
        "load": ("", ""),
        "cells": (6, ""),
        "flooded": (5, ""),
        "front = sources": (1, ""),
        "wet = sources": (1, ""),
        "front = advance": (4, "4 rounds: 2 1 1 0"),
        "wet += front": (4, "4 rounds: 2 1 1 0"),
        "summary": (1, ""),
        "audit": ("", ""),
    }
    run_id = run_id_in(done)
    assert rows(run_id, "select count(*), max(steps), max(run_id) from flood.wet") == [
        (5, 3, run_id)
    ]
    assert rows(run_id, "from flood.front") == []
    assert "wet" in cli("sql", "from flood.wet", code=1).stderr
    assert records(*FLOOD)[0]["status"] == "unchanged"
    cli("verify")
    assert "wet" not in cli("export", "out").stdout


def test_it_prints_a_call_s_steps():
    flood()
    write("flood/parameters.sql", "create table parameters (source text default 'S', barrier text)")
    write("caller/summary.sql", "select count(*) as n from flood.flooded(cells, barrier := '#')")
    write("caller/areas.sql", "select area from regions.regions(cells)")
    steps = steps_of(cli("apply", "caller", "maze.txt", "--debug"))
    assert steps["flood(cells): flooded"] == (5, "")
    assert steps["wet += front"] == (4, "4 rounds: 2 1 1 0")
    assert steps["areas"] == (3, "")
    assert any(name.startswith("regions(cells): ") for name in steps)


def test_a_failed_run_keeps_its_tables_which_never_become_current():
    flood()
    [good] = records(*FLOOD)
    write("flood/audits/near.sql", "from flooded where steps > 2")
    plain = cli(*FLOOD, code=1)
    assert "give --debug" in plain.stderr
    without_tables = records("runs")[-1]["run_id"]
    assert "--debug keeps them" in cli("sql", "--run", without_tables, "select 1", code=1).stderr

    done = cli(*FLOOD, "--debug", code=1)
    assert steps_of(done)["audit"] == ("", "failed")
    run_id = run_id_in(done)
    assert rows(run_id, "select row, col from flood.flooded where steps > 2") == [(1, 2)]
    assert rows(run_id, "select count(*) from flood.wet") == [(5,)]
    assert query("select distinct run_id from flood.flooded") == [(good["run_id"],)]
    assert query("select state from inputs") == [("failing",)]
    assert "only `sql --run`" in cli("plot", run_id, "-o", "a.png", code=1).stderr
    cli("verify")

    shutil.rmtree("flood/audits")
    cli(*FLOOD, "--force")
    cli("prune", "--keep", "0")
    assert len(records("runs")) == 1


def test_a_loop_that_fails_keeps_its_last_working_tables():
    flood()
    advance = "select row, col, if(steps < 2, steps + 1, error('too far')) as steps from front"
    write("flood/flooded/advance.sql", advance)
    done = cli(*FLOOD, "--debug", code=1)
    assert steps_of(done)["flooded"] == ("", "failed")
    run_id = run_id_in(done)
    assert rows(run_id, "select steps from flood.front") == [(2,)]
    assert rows(run_id, "select count(*) from flood.cells") == [(6,)]
    unfinished = cli("sql", "--run", run_id, "from flood.flooded", code=1)
    assert "failed before it had flood.flooded" in unfinished.stderr
    assert query("from flood.cells") == []


@pytest.mark.slow
def test_a_loop_with_no_end_keeps_them_at_the_timeout():
    flood()
    write("flood/flooded/advance.sql", "from front")
    done = cli(*FLOOD, "--debug", "--timeout", "1", code=1)
    assert rows(run_id_in(done), "select row, col from flood.front") == [(0, 0)]


def test_working_tables_of_one_name_are_told_apart():
    for table, number in (("one", 1), ("two", 2)):
        write(f"own/{table}.toml", 'steps = ["work"]')
        write(f"own/{table}/work.sql", f"select {number} as n from range(50000)")
        write(f"own/{table}.sql", "select max(n) as n from work")
    write("own/summary.sql", "select count(*) as n from cells")
    run_id = run_id_in(cli("apply", "own", write("grid.txt", "ab\n"), "--debug"))
    both = 'select max(n) from own."one.work" union all select max(n) from own."two.work"'
    assert rows(run_id, both) == [(1,), (2,)]


def test_a_built_in_that_fails_a_check_keeps_its_tables():
    write("large.sql", "from regions.regions where area > 2")
    write(
        "gridlake.toml",
        '[jobs.a]\npipeline = "regions"\ninputs = ["a.txt"]\nchecks = ["large.sql"]',
    )
    write("a.txt", "AAB\nABB\n")
    done = cli("run", "--debug", "--settle", "0", "--engine", "sql", code=1)
    assert steps_of(done)["checks"] == ("", "failed")
    assert rows(run_id_in(done), "select count(*) from regions.sides") == [(12,)]
    assert query("from regions.regions") == []


def test_an_input_that_is_refused_keeps_nothing():
    done = cli("regions", write("ragged.txt", "AA\nAAA\nAA\n"), "--debug", code=1)
    assert steps_of(done) == {"load": ("", "failed")}
    assert "sql --run" not in done.stderr


def test_a_step_that_stands_twice_is_listed_twice_and_a_trial_names_its_lake():
    write("own/one.toml", 'steps = ["work", { times = 1, do = ["work"] }]')
    write("own/one/work.sql", "select 1 as n")
    write("own/one.sql", "from work")
    write("own/summary.sql", "select count(*) as n from cells")
    write("gridlake.toml", '[jobs.a]\npipeline = "own"\ninputs = ["a.txt"]\nsettle = 0')
    write("a.txt", "ab\n")
    errors = cli("run", "--trial", "--debug").stderr
    assert re.findall(r"work = work +1 +[\d.]+ *(.*)", errors) == ["", "1 round: 1"]
    assert "give the trial a --lake" in errors
    errors = cli("run", "--trial", "--debug", "--lake", "a try").stderr
    command = shlex.split(re.search(r"`gridlake (.*)`", errors)[1])
    assert "work" in cli(*command, "show tables from own").stdout
