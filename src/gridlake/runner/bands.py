"""Cutting rows into bands that fit the memory."""

from typing import Any, NamedTuple

from gridlake.runner.run import Run

# Hash tables for this many cells stay in the processor's cache. See docs/performance.md.
CACHED_CELLS = 1 << 20
_TASK_CELLS = 1 << 23  # on Dask, enough work to be worth a task
_INDEXABLE_CELLS = 1 << 29


class Band(NamedTuple):
    number: int
    top: int
    bottom: int

    @property
    def rows(self) -> int:
        return self.bottom - self.top


def cut(run: Run[Any], rows: int, width: int, bytes_per_cell: int, cells: int) -> list[Band]:
    """Even bands of up to `cells` cells, or fewer if one for each thread would not fit."""
    step = run.settings.band_rows
    if step is None:
        wanted = max(cells, _TASK_CELLS) if run.settings.dask else cells
        room = min(wanted, run.memory // run.threads // bytes_per_cell)
        count = -(-rows // max(1, room // width))
        step = -(-rows // count)
    step = min(step, max(1, _INDEXABLE_CELLS // width))
    tops = range(0, rows, step)
    return [Band(number, top, min(top + step, rows)) for number, top in enumerate(tops)]
