"""The twins of bingo's marks and lines."""

import numpy as np
import polars as pl

from gridlake.lake.parquet import Columns
from gridlake.transforms import bingo, dense
from gridlake.transforms.bands import Band
from gridlake.transforms.dense import Array
from gridlake.twins.twin import StoredTables, ViewTwin


def _cells(tables: StoredTables, batch: Band) -> tuple[pl.DataFrame, Array]:
    """A batch's cells, and the turn that marks each."""
    no_number = pl.when(pl.col("kind") == "free").then(bingo.FREE).otherwise(bingo.BLANK)
    cells = tables.between("cells", "board", batch.top + 1, batch.bottom)
    found = cells.select("board", "row", "col", pl.col("value").fill_null(no_number)).collect()
    draws = tables.scan("draws").sort("turn").collect()["value"]
    return found, bingo.marking_turns(found["value"].to_numpy(), draws.to_numpy())


def _marks(tables: StoredTables, batch: Band) -> tuple[Columns, None]:
    cells, turn = _cells(tables, batch)
    is_marked = (pl.col("turn") != bingo.NEVER) & (pl.col("value") != bingo.BLANK)
    return cells.with_columns(turn=turn).with_columns(pl.when(is_marked).then("turn")), None


def _patterns(tables: StoredTables) -> pl.DataFrame:
    place = pl.col("row") * tables.parameters["width"] + pl.col("col")
    lines = tables.scan("patterns").group_by("line", "line_order").agg(places=place)
    return lines.sort("line_order").collect()


def _lines(tables: StoredTables, batch: Band) -> tuple[Columns, None]:
    (cells, marked), patterns = _cells(tables, batch), _patterns(tables)
    height, width = tables.parameters["height"], tables.parameters["width"]
    turn_at = np.empty((height * width, batch.rows), np.int32)
    place = cells["row"] * width + cells["col"]
    turn_at[place.to_numpy(), cells["board"].to_numpy() - batch.top - 1] = marked
    turns = [bingo.completing_turn(turn_at, line) for line in patterns["places"].to_list()]
    turn = pl.Series(np.column_stack(turns).ravel())
    which = pl.Series(np.tile(np.arange(len(turns), dtype=np.uint32), batch.rows))
    columns = {
        "board": pl.Series(np.arange(batch.top + 1, batch.bottom + 1).repeat(len(turns))),
        "line": dense.as_text(which, patterns["line"].to_list()),
        "turn": turn.set(turn == bingo.NEVER, None),
        "line_order": patterns["line_order"][which],
    }
    return columns, None


def _boards(tables: StoredTables) -> tuple[int, int]:
    shape = tables.parameters
    return shape["boards"], shape["height"] * shape["width"]


def _boards_and_lines(tables: StoredTables) -> tuple[int, int]:
    boards, size = _boards(tables)
    return boards, size + _patterns(tables).height


_MARKING = ("cells", "draws", "parameters")

TWINS = {
    "bingo.marks": ViewTwin(_MARKING, 120, _marks, shape=_boards),
    "bingo.lines": ViewTwin((*_MARKING, "patterns"), 120, _lines, shape=_boards_and_lines),
}
