"""Keeping what a user's Python prints out of the output that a program reads."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TextIO


@contextmanager
def printing_to_stderr() -> Iterator[TextIO]:
    """Send all that is printed to standard error. Gives a stream to the real standard output.

    It holds for every thread, and for the libraries and child processes that bypass `sys.stdout`.
    So two threads must not begin and end it in turns.
    """
    with ExitStack() as stack:
        output: TextIO = sys.stdout
        if output and output is sys.__stdout__:
            flush = output.flush
            flush()
            output = stack.enter_context(open(os.dup(1), "w", encoding="utf-8"))
            stack.callback(os.dup2, output.fileno(), 1)
            stack.callback(flush)
            os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield output
