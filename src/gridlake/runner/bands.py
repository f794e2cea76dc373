"""Choosing bands that fit the memory."""

from typing import Any

from gridlake import budget, machine
from gridlake.errors import InputError
from gridlake.runner.run import Run
from gridlake.transforms.bands import Band, evenly, of_height

# The arrays for this many cells stay in the processor's cache. See docs/performance.md.
CACHED_CELLS = 1 << 20
_TASK_CELLS = 1 << 23  # on Dask, enough work to be worth a task
_INDEXABLE_CELLS = 1 << 29


def check_budget(
    run: Run[Any], rows: int, width: int, bytes_per_cell: int, least_rows: int = 1
) -> list[str]:
    """Refuse an input whose thinnest bands are over `--memory`.

    A small input adds next to nothing to the program's own size, so it runs, with a note.
    """
    least = budget.least_for(bytes_per_cell * width * min(rows, least_rows * machine.cores()))
    if run.settings.memory is None or run.settings.memory >= least:
        return []
    if rows * width > CACHED_CELLS // 4:
        raise InputError(budget.too_small(least))
    return [budget.too_small(least)]


def cut(run: Run[Any], rows: int, width: int, bytes_per_cell: int, cells: int) -> list[Band]:
    """Even bands of up to `cells` cells. They are smaller if one for each thread would not fit."""
    most_rows = max(1, _INDEXABLE_CELLS // width)
    if run.settings.band_rows is not None:
        return of_height(rows, min(run.settings.band_rows, most_rows))
    wanted = max(cells, _TASK_CELLS) if run.settings.dask else cells
    fitting = min(wanted, run.memory // run.threads // bytes_per_cell)
    return evenly(rows, min(max(1, fitting // width), most_rows))
