"""What it costs to find that there is nothing to do."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import lakes
from benchmarks.measure import make, race, timed
from gridlake.lake.store import Lake
from gridlake.services import server

_JOB = '[jobs.peel]\npipeline = "peel"\ninputs = ["../inbox"]\nsettle = 0\n'
_TICK = """
import contextlib, sys
from gridlake.flows import peel_flow
with contextlib.redirect_stdout(sys.stderr):
    peel_flow({inbox!r}, {lake!r}, unattended=True, **{more!r})
"""


def _commands(scratch: Path, api: str, commit: str | None) -> dict[str, list[object]]:
    """A tick and a `run` of one project. This checkout also has an export to keep current."""
    (project := scratch / f"project-{commit}").mkdir()
    export = "" if commit else '[export]\nto = "out"\n'
    (project / "gridlake.toml").write_text(f'lake = "lake"\n{export}{_JOB}')
    more = {} if commit else {"export": {"to": str(project / "out")}}
    tick = _TICK.format(inbox=str(scratch / "inbox"), lake=str(project / "lake"), more=more)
    python = lakes.installed(scratch, commit)
    quiet = "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL=ERROR"
    return {
        "`run`": [*python, "-m", "gridlake", "run", project / "gridlake.toml", "--json"],
        "a tick": ["env", f"PREFECT_API_URL={api}", quiet, *python, "-c", tick],
    }


def idle(scratch: Path) -> Iterator[Sequence[object]]:
    """1,000 unchanged inputs and an export, beside the first release, which has no export."""
    yield "command", "gridlake s", "first release s", "ratio", "files rewritten"
    (scratch / "inbox").mkdir()
    make("rolls", 140, *(scratch / "inbox" / f"{number}.txt" for number in range(1000)))

    def exported() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in scratch.glob("project-*/out/*/*")}

    with server.started(Lake.create(scratch / "server"), 0, serving=False) as own:
        new, old = (
            _commands(scratch, f"{own.address}/api", commit)
            for commit in (None, lakes.FIRST_RELEASE)
        )
        for commands in (new, old):
            timed(*commands["`run`"])
        if not (before := exported()):
            raise SystemExit("nothing was exported")
        for name in new:
            contestants = partial(timed, *new[name]), partial(timed, *old[name])
            ours, theirs, ratio = race(*contestants, pairs=21, same_answers=False)
            yield name, ours.seconds, theirs.seconds, ratio, len(exported() - before)
