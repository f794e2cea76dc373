"""The twin of bingo/marks.sql: each cell is looked up to find the turn that marks it."""

from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.engine.stored_tables import StoredTables
from gridlake.transforms.bingo.games import BLANK, FREE

NEVER = 2**31 - 1
_LOOKUP_LIMIT = 1 << 20


def marking_turns(values: Array, draws: Array) -> Array:
    """The turn that marks each cell. A free or blank one holds no line back, and so gets 0."""
    drawn, firsts = np.unique(draws, return_index=True)
    drawn = np.concatenate([[BLANK, FREE], drawn])
    turn = np.concatenate([[0, 0], firsts + 1]).astype(np.int32)

    def searched(wanted: Array) -> Array:
        at = drawn.searchsorted(wanted).clip(max=len(drawn) - 1)
        return np.where(drawn[at] == wanted, turn[at], np.int32(NEVER))

    largest = max(int(values.max()), 0)
    if largest > _LOOKUP_LIMIT:
        return searched(values)
    # The negative values index from the end.
    lookup = searched(np.append(np.arange(largest + 1), [BLANK, FREE]))
    turns: Array = lookup[values]
    return turns


def marked_cells(tables: StoredTables, band: Band) -> tuple[pl.DataFrame, Array]:
    """A band's cells, and the turn that marks each."""
    no_number = pl.when(pl.col("kind") == "free").then(FREE).otherwise(BLANK)
    cells = tables.between("cells", "board", band.top + 1, band.bottom)
    coded = (
        cells.with_columns(code=pl.col("value").fill_null(no_number))
        .drop("run_id", "job", "input")
        .collect()
    )
    draws = tables.scan("draws").sort("turn").collect()["value"]
    return coded, marking_turns(coded["code"].to_numpy(), draws.to_numpy())


def _write_band(run: Run, band: Band) -> None:
    cells, turn = marked_cells(run.tables, band)
    is_marked = (pl.col("turn") != NEVER) & (pl.col("code") != BLANK)
    marked = cells.with_columns(turn=turn).with_columns(pl.when(is_marked).then("turn"))
    run.write("marks", marked, band.number)


@step(reads=["cells", "draws", "parameters"], writes=["marks"])
def marks(run: Run) -> None:
    height, width = run.tables.shape
    bands = run.bands(run.tables.parameters["boards"], height * width, bytes_per_cell=120)
    run.map("marks", partial(_write_band, run), bands)
