"""Reading a file without running a pipeline, which is far quicker."""

import re
import shlex
from pathlib import Path

from support import write

from gridlake import InputError
from gridlake.readers import sidecars
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading
from gridlake.spec.options import Limits, RegionsOptions


def read(content, **options):
    """The rows of a file or of some content, its grid, and the notes on it."""
    path = (content if isinstance(content, Path) else write("input", content)).absolute()
    chosen = RegionsOptions(**options)
    beside, _ = sidecars.find(Reading(path, Limits()), chosen.input_format)
    reading = Reading(path, Limits(), beside)
    grid = read_grid(reading, Path(), chosen)
    rows = [[grid.values[code] for code in row] for row in grid.codes(0, grid.height)]
    return rows, grid, reading.notes


def named_flags(message):
    """The flags that a refusal names first."""
    return shlex.split(re.search(r"give (--.*?)(\. If |\)?$)", message)[1])


def as_options(flags):
    options = {}
    for flag, value in zip(flags, [*flags[1:], "--"], strict=True):
        if flag.startswith("--"):
            options[flag[2:].replace("-", "_")] = True if value.startswith("--") else value
    return options


def read_as_told(content, **options):
    """Read a file, giving it each flag that a refusal names."""
    for _ in range(3):
        try:
            return read(content, **options)
        except InputError as error:
            options |= as_options(named_flags(error.cause))
    raise AssertionError(f"it is still refused under {options}")
