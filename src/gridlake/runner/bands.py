"""Choosing bands that fit the memory."""

from typing import Any

from gridlake.runner.run import Run
from gridlake.transforms.bands import Band, evenly, of_height

# Hash tables for this many cells stay in the processor's cache. See docs/performance.md.
CACHED_CELLS = 1 << 20
_TASK_CELLS = 1 << 23  # on Dask, enough work to be worth a task
_INDEXABLE_CELLS = 1 << 29


def cut(run: Run[Any], rows: int, width: int, bytes_per_cell: int, cells: int) -> list[Band]:
    """Even bands of up to `cells` cells. They are smaller if one for each thread would not fit."""
    most_rows = max(1, _INDEXABLE_CELLS // width)
    if run.settings.band_rows is not None:
        return of_height(rows, min(run.settings.band_rows, most_rows))
    wanted = max(cells, _TASK_CELLS) if run.settings.dask else cells
    fitting = min(wanted, run.memory // run.threads // bytes_per_cell)
    return evenly(rows, min(max(1, fitting // width), most_rows))
