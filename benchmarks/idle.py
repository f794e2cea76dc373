"""What it costs to find that there is nothing to do."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.measure import GRIDLAKE, make, race, timed
from gridlake.flows.prefect import server
from gridlake.lake.store import Lake

CONFIG = """
lake = "lake"
export = { to = "out" }
jobs.peel = { pipeline = "peel", inputs = ["inbox"], settle = 0 }
"""
_TICK = """
import contextlib, sys
from pathlib import Path
from gridlake.flows import peel_flow
from gridlake.flows.prefect.parameters import deployed_parameters
from gridlake.project.config import load
project = load(Path(sys.argv[1], "gridlake.toml"))
with contextlib.redirect_stdout(sys.stderr):
    peel_flow(**deployed_parameters(project, project.config_jobs["peel"]))
"""


def project(folder: Path, inputs: int) -> Path:
    """A project with an export, and an inbox of puzzle-size files."""
    (folder / "inbox").mkdir(parents=True)
    make("rolls", 140, *(folder / "inbox" / f"{number}.txt" for number in range(inputs)))
    (folder / "gridlake.toml").write_text(CONFIG)
    return folder


def idle(scratch: Path) -> Iterator[Sequence[object]]:
    """A project with 1,000 unchanged inputs and an export, beside one with a single input."""
    yield "command", "s", "with one input, s", "ratio", "files rewritten"
    folders = [project(scratch / f"idle-{inputs}", inputs) for inputs in (1000, 1)]
    runs = [partial(timed, GRIDLAKE, "run", folder, "--json") for folder in folders]

    def exported() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in scratch.glob("idle-*/out/*/*")}

    for run in runs:
        run()
    if not (before := exported()):
        raise SystemExit("nothing was exported")
    with server.running_server(Lake.create(scratch / "server"), 0, serving=False) as own:
        settings = own.settings | {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "ERROR"}
        python = "env", *map("=".join, settings.items()), sys.executable, "-c"
        ticks = [partial(timed, *python, _TICK, folder) for folder in folders]
        for name, (many, one) in {"`run`": runs, "a tick": ticks}.items():
            ours, theirs, ratio = race(many, one, same_answers=False)
            yield name, ours.seconds, theirs.seconds, ratio, len(exported() - before)
