"""A second process for small runs, whose work is mostly Python's and so holds the GIL.

It ends when its pipe closes. It is not one of `multiprocessing`, which would import the user's
script again.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

from gridlake.base.machine import tune_memory
from gridlake.base.threads import on_interrupt

Value = TypeVar("Value")


class Helper:
    """A Python process that calls the functions that it is sent, one at a time."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "POLARS_MAX_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for us to handle
        )

    def call(self, work: Callable[[], Value]) -> Value | None:
        """Call `work` in the process and return its result, or None if the process has died."""
        assert self.process.stdin and self.process.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError), on_interrupt(self.process.kill):
            pickle.dump(work, self.process.stdin)
            self.process.stdin.flush()
            value: Value = pickle.load(self.process.stdout)
            return value
        return None

    def close(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


def _serve() -> None:
    tune_memory()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that is printed mixes with the answers
    requests: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump(requests.get()(), answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
