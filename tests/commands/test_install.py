"""The package as users get it, installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, write

UV = Path(sys.executable).with_name("uv")


def run(*command, **how):
    return subprocess.check_output(list(map(str, command)), text=True, **how)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed(origin):
    clone = Path("clone").absolute()
    for folder in ("src", "flows", "sql", "transforms"):
        shutil.copytree(
            ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("*.egg-info", "*.pyc")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    if origin == "wheel":
        run(UV, "build", "--quiet", "--python", sys.executable, "--out-dir", "dist", clone)
        [package] = Path("dist").glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
            run("git", *command, cwd=clone)
        package = f"git+{clone.as_uri()}"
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
    for pipeline, content, key in (
        ("peel", "@@\n", "removed"),
        ("regions", "AB\n", "regions"),
        ("bingo", "1\n\n1 2\n", "first_score"),
    ):
        command = (
            sys.executable,
            "-S",
            "-m",
            "gridlake",
            pipeline,
            write("in.txt", content),
            "--json",
        )
        assert (
            json.loads(run(*command, "--audit", env={**os.environ, "PYTHONPATH": path}))[key] == 2
        )
