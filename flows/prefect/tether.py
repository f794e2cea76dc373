"""Child processes that end, with all their own children, when we do. Even after kill -9.

Run as a script, this file stands between us and the child. It holds a pipe from us, and ends its
whole process group when that pipe closes.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def tethered(
    command: Sequence[str],
    env: Mapping[str, str],
    grace: float,
    cwd: Path | None = None,
    output: IO[bytes] | None = None,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command while the block lasts. It has `grace` seconds from SIGTERM to SIGKILL."""
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, str(grace), *command],
        env=env,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    with child:  # closes the pipe, and waits
        yield child


def _watch(grace: float, command: list[str]) -> None:
    """Run a command until it ends or our pipe closes, and then end the whole process group."""
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while child.poll() is None:
        readable, _, _ = select.select([sys.stdin], [], [], 0.2)
        if readable:  # nothing is written to the pipe, so it has closed
            break
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        child.wait(grace)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _watch(float(sys.argv[1]), sys.argv[2:])
