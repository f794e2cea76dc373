"""The package as users get it, installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, cli, project, query, records, write

pytestmark = pytest.mark.slow

UV = Path(sys.executable).with_name("uv")


def run(*command, **how):
    return subprocess.check_output(list(map(str, command)), text=True, **how)


def test_installed():
    clone = Path("clone").absolute()
    for folder in ("src", "flows", "sql", "transforms"):
        shutil.copytree(
            ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("*.egg-info", "*.pyc")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    run(UV, "build", "--quiet", "--python", sys.executable, "--out-dir", "dist", clone)
    [package] = Path("dist").glob("*.whl")
    run(
        UV,
        "pip",
        "install",
        "-q",
        "--python",
        sys.executable,
        "--no-deps",
        "--target",
        "site",
        package,
    )
    installed = {name for name in os.listdir("site") if name.isidentifier()} - {"bin"}
    assert installed == {"gridlake"}

    # -S leaves the checkout's own install out, and the path brings the dependencies back.
    path = os.pathsep.join([str(Path("site").absolute()), sysconfig.get_path("purelib")])

    def gridlake(*arguments):
        return run(sys.executable, "-S", "-m", "gridlake", *arguments, env={"PYTHONPATH": path})

    gridlake("init", "p")
    contents = {"peel": "@@\n", "regions": "AB\n", "bingo": "1\n\n1 2\n"}
    with open("p/gridlake.toml", "a") as config:
        for pipeline, content in contents.items():
            write(f"p/{pipeline}.txt", content)
            config.write(f'[jobs.own_{pipeline}]\npipeline = "{pipeline}"\n')
            config.write(f'inputs = "{pipeline}.txt"\nsettle = 0\n')
        config.write(
            '[jobs.near]\npipeline = "pipelines/near"\ninputs = "peel.txt"\nwanted = "@"\n'
        )
    gridlake("init", "p", "--pipeline", "near")
    *_, peeled, labelled, played, near = map(
        json.loads, gridlake("run", "p", "--audit", "--json").splitlines()
    )
    assert peeled["removed"] == labelled["regions"] == played["first_score"] == near["most"] == 2

    symbols = "unnest(split(text, '')) with ordinality as symbols (value, place)"
    cells = f"select row, place - 1 as col, value from lines, {symbols} where section = 1"
    write("cut/cells.sql", cells)
    counts = "count(*) as regions, (select count(*) from offsets(8)) as steps"
    write("cut/summary.sql", f"select {counts} from regions.regions(cells)")
    cut = json.loads(gridlake("apply", "cut", write("level.txt", "ABA\nABA\n\n<>\n"), "--json"))
    assert (cut["regions"], cut["steps"]) == (3, 8)


def test_duckdb_1_reads_the_catalog():
    project({"total": "-- stored\nselect sum(removed) from peel.summary"})
    cli("run")
    cli("regions", "inbox/a.txt")
    cli("bingo", write("game.txt", "1\n\n1 2\n"))
    run(UV, "pip", "install", "-q", "--python", sys.executable, "--target", "old", "duckdb==1.5.0")
    cli("regions", write("more.txt", "AB\n"), "--store", "sides,classes")
    cli("regions", write("measured.txt", "ABA\n"), "--metrics")
    names = [each["table"] for each in records("tables")]
    counts = ", ".join(f"(select count(*) from {name})" for name in names)
    script = (
        "import duckdb, sys; catalog = duckdb.connect('lake/catalog.duckdb', read_only=True);"
        "catalog.execute('set enable_progress_bar = false');"
        "print(duckdb.__version__, catalog.execute(sys.argv[1]).fetchall())"
    )
    shown = run(sys.executable, "-c", script, f"select {counts}", env={"PYTHONPATH": "old"})
    assert shown == f"1.5.0 {query(f'select {counts}')}\n"


def test_the_manual_s_lines_turn_on_completion():
    manual = (ROOT / "docs" / "commands.md").read_text()
    lines = {
        shell: line for line, shell in re.findall(r"`([^`]*_COMPLETE=(\w+)_source.*)`", manual)
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    press_tab = "COMP_WORDS=(gridlake diff --ag); COMP_CWORD=2; _gridlake_completion gridlake"
    script = f'{lines.pop("bash")}; {press_tab}; echo "${{COMPREPLY[@]}}"'
    assert run("bash", "-c", script, env=environment) == "--against\n"

    assert set(lines) == {"zsh", "fish"}
    for shell in lines:  # they may not be installed
        source = run("gridlake", env=environment | {"_GRIDLAKE_COMPLETE": f"{shell}_source"})
        assert f"_GRIDLAKE_COMPLETE={shell}_complete" in source
