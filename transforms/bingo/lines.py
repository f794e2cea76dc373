"""The twin of bingo/lines.sql: a line is complete on the latest turn of its cells."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from gridlake.base.dense import Array, as_text
from gridlake.engine.bands import Band
from gridlake.engine.run import Run
from gridlake.engine.steps import step
from gridlake.transforms.bingo.marks import NEVER, marked_cells


def find_completing_turns(turn_at: Array, line: Sequence[int], out: Array) -> None:
    """Write to `out` the turn on which each board completes a line.

    `turn_at` has a row for each place. A line with no number is never complete.
    """
    out[:] = 0
    for place in line:
        np.maximum(out, turn_at[place], out=out)
    out[out == 0] = NEVER


def _write_band(run: Run, patterns: pl.DataFrame, band: Band) -> None:
    (cells, marked), (height, width) = marked_cells(run.tables, band), run.tables.shape
    turn_at = np.empty((height * width, band.rows), np.int32)
    place = cells["row"] * width + cells["col"]
    turn_at[place.to_numpy(), cells["board"].to_numpy() - band.top - 1] = marked
    turns = np.empty((patterns.height, band.rows), np.int32)
    for line, of_line in zip(patterns["places"].to_list(), turns, strict=True):
        find_completing_turns(turn_at, line, out=of_line)
    turn = pl.Series(turns.T.ravel())
    which = pl.Series(np.tile(np.arange(len(turns), dtype=np.uint32), band.rows))
    columns = {
        "board": pl.Series(np.arange(band.top + 1, band.bottom + 1).repeat(len(turns))),
        "line": as_text(which, patterns["line"].to_list()),
        "turn": turn.set(turn == NEVER, None),
        "line_order": patterns["line_order"][which],
    }
    run.write("lines", columns, band.number)


@step(reads=["cells", "draws", "parameters", "patterns"], writes=["lines"])
def lines(run: Run) -> None:
    (height, width), boards = run.tables.shape, run.tables.parameters["boards"]
    places = pl.col("row") * width + pl.col("col")
    by_line = run.tables.scan("patterns").group_by("line", "line_order").agg(places=places)
    patterns = by_line.sort("line_order").collect()
    bands = run.bands(boards, height * width + patterns.height, bytes_per_cell=120)
    run.map("lines", partial(_write_band, run, patterns), bands)
