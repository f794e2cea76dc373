"""The `gridlake` command. Engines are imported inside the commands, so that help is instant."""

import gc
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

import click

from gridlake._version import VERSION
from gridlake.base.errors import GridlakeError, UsageError
from gridlake.base.machine import tune_memory
from gridlake.base.text import printable, tell
from gridlake.cli import outputs, pipelines, projects, queries, status, upkeep

_SECONDS_TO_TIDY = 1.5


@click.group(
    commands=[
        *pipelines.COMMANDS,
        *projects.COMMANDS,
        *queries.COMMANDS,
        *outputs.COMMANDS,
        status.status,
        *upkeep.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog='\b\nExample:\n  gridlake peel grid.txt\n  gridlake sql "select * from peel.rounds"',
)
@click.version_option(VERSION, prog_name="gridlake", message="%(prog)s %(version)s")
def cli() -> None:
    """Peel grids, measure regions and settle bingo, into a Parquet lake to query with SQL."""


class _Stopped(BaseException):
    """Ctrl-C or SIGTERM. Unlike KeyboardInterrupt, click and Prefect let it pass as it is."""


class _Warnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), lines=True)  # they name users' files


def _on_signal(number: int, frame: FrameType | None) -> None:
    # The lake is safe against a sudden end, so tidying up may be cut short.
    deadline = threading.Timer(_SECONDS_TO_TIDY, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise _Stopped(128 + number)


@contextmanager
def _printing_warnings() -> Iterator[None]:
    log, handler = logging.getLogger("gridlake"), logging.StreamHandler()
    handler.setFormatter(_Warnings("warning: %(message)s"))
    log.addHandler(handler)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


def run(arguments: Sequence[str]) -> int:
    """Run a command in this process, and give its exit code."""
    try:
        with _printing_warnings():
            code = cli.main(arguments, prog_name="gridlake", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except GridlakeError as error:
        tell("error", error)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        os._exit(1)
    except OSError as error:
        tell("error", printable(str(error)))
        return 1
    return int(code or 0)


def main() -> NoReturn:
    """Set up the process, run the command in `sys.argv`, and exit with its code."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy starts sooner, and we use no BLAS
    os.environ["PROJ_NETWORK"] = "OFF"  # or it may fetch grids; a Python caller chooses itself
    tune_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack the letters of a class
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _on_signal)
        code = run(sys.argv[1:])
    except _Stopped as stopped:
        click.echo("interrupted", err=True)
        os._exit(stopped.args[0])  # without waiting for threads that are inside an engine
    except click.Abort:
        os._exit(130)
    if "gridlake.flows.project" in sys.modules and "prefect" not in sys.modules:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)  # all is written, and unloading the engines takes a while
    gc.freeze()  # so that leaving does not walk every object once more
    sys.exit(code)
