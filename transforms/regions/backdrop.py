"""The map around zones that are cut out, for their picture. The run itself holds only the zones."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridlake.base.dense import Array
from gridlake.base.disk import checksum
from gridlake.base.errors import InputError
from gridlake.engine.stored_runs import StoredRun, Window
from gridlake.geo.georeference import Extent
from gridlake.readers import sidecars
from gridlake.readers.builder import ReadCodes
from gridlake.readers.classes import Classes, Entry
from gridlake.readers.grid import read_grid
from gridlake.readers.reading import Reading, Spool
from gridlake.spec.options import GridOptions, Limits


class Backdrop(NamedTuple):
    extent: Extent
    codes: Array  # of the cells that were chosen
    values: list[str | None]  # by code
    palette: dict[str, str]


def _read(run: StoredRun, path: Path, chosen: Callable[[Extent], Window]) -> Backdrop:
    given, extents = run.manifest.parameters, []
    keys: dict[str, Any] = {
        option.name: given.get(option.name, option.default) for option in GridOptions.declared()
    }
    keys["classes"] = None
    options = GridOptions(**keys)

    def cutter(extent: Extent, read: ReadCodes, cells: Spool) -> None:
        extents.append(extent)
        rows, cols = chosen(extent)
        whole_rows = (read(range(row, row + 1), range(cols.start, cols.stop)) for row in rows)
        cells.append(np.vstack([codes[:, :: cols.step].astype(np.uint32) for codes in whole_rows]))

    reading = Reading(path, Limits())
    reading.sidecars = sidecars.find(reading, options.input_format)[0]
    with tempfile.TemporaryDirectory() as scratch:
        grid = read_grid(reading, Path(scratch), options, cutter=cutter)
        if entries := [Entry(*entry) for entry in given.get("classes") or ()]:
            grid = Classes(grid, [Entry("*", "", ""), *entries]).applied([])
        return Backdrop(extents[0], grid.codes(0, grid.height), grid.values, grid.palette)


def backdrop_of(run: StoredRun, chosen: Callable[[Extent], Window]) -> Backdrop | None:
    """Some cells of the run's input, if that is still the file that it was."""
    path = run.lake.paths_of(run.manifest, run.lake.ledger())[0]
    with suppress(OSError, InputError):
        if checksum(path) == run.manifest.content_hash:
            return _read(run, path, chosen)
    return None
