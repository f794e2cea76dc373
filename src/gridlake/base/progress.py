"""Showing on a terminal how far some work has come."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gridlake.base.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from gridlake.base.connection import Connection

_SECONDS_BEFORE_BAR = 2.0
_SECONDS_BETWEEN_LOOKS = 0.2


def new_bar(prints_above: bool = False) -> "Progress":
    """A bar with one task, which leaves no trace once it is stopped."""
    from rich import progress  # slow to import, and most work is done before it needs a bar
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=prints_above,
    )
    bar.add_task("", total=None)
    bar.start()
    return bar


class QueryProgress:
    """Shows a bar for a connection's query, which it watches from a thread of its own."""

    def __init__(self, name: str, connection: "Connection") -> None:
        self.name, self.connection = name, connection
        self.step: tuple[str, float] | None = None  # work outside DuckDB, with the share done
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        if sys.stderr.isatty():
            self._thread.start()

    def _draw(self) -> None:
        if self._is_over.wait(_SECONDS_BEFORE_BAR):
            return
        with new_bar() as bar:
            while not self._is_over.is_set():
                step, share = self.step or ("", self.connection.query_progress() / 100)
                text = printable(f"{self.name}: {step}" if step else self.name)
                # A bar that reaches its total would stop its clock.
                bar.update(bar.task_ids[0], description=text, completed=max(share, 0), total=1.001)
                self._is_over.wait(_SECONDS_BETWEEN_LOOKS)

    def end(self) -> None:
        """Take the bar away, as must be done before anything is printed."""
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()


@contextmanager
def showing_progress(name: str, connection: "Connection") -> Iterator[QueryProgress]:
    progress = QueryProgress(name, connection)
    try:
        yield progress
    finally:
        progress.end()
