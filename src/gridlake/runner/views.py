"""Storing a table that no step of the pipeline writes: by its twin, or else by its query."""

from functools import partial
from typing import Any

from gridlake.graph import builtin
from gridlake.lake.scratch import Saved, SavedList
from gridlake.runner import bands
from gridlake.runner.executor import Executor
from gridlake.runner.plan import view_twin
from gridlake.runner.queries import store_query
from gridlake.runner.run import Run
from gridlake.threads import checkpoint
from gridlake.transforms.bands import Band
from gridlake.twins.twin import BAND_CELLS, StoredTables, ViewTwin


def _write_band(
    run: Run[Any], name: str, twin: ViewTwin, tables: StoredTables, band: Band
) -> Saved[Any] | None:
    settled, left_open = twin.band(tables, band)
    run.write(name, settled, band.number)
    return run.save(left_open) if twin.rest else None


def store_view(run: Run[Any], executor: Executor, name: str) -> None:
    table = builtin.tables(run.manifest.pipeline)[name]
    if (twin := view_twin(table, run.settings)) is None:
        store_query(run, name)
        return
    tables = StoredTables({each: run.parts(each) for each in twin.reads})
    cut = bands.cut(run, *twin.shape(tables), twin.bytes_per_cell, BAND_CELLS)
    left_open = executor.each(run, name, partial(_write_band, run, name, twin, tables), cut)
    if twin.rest:
        rest = twin.rest(tables, SavedList([each for each in left_open if each]))
        for part, rows in enumerate(rest, len(cut)):
            checkpoint()
            if not rows.is_empty():
                run.write(name, rows, part)
