"""`sql --grid`: a result of cells, drawn as text."""

import sys

from rich.cells import cell_len

from gridlake.base.connection import Relation
from gridlake.base.errors import QueryError
from gridlake.base.quoting import identifier
from gridlake.base.terminal import printable
from gridlake.spec.model import STAMP

_LONGEST_SIDE = 1000
_NO_CELL = "."


def _cells(rows: Relation) -> dict[tuple[int, int], str]:
    others = [name for name in rows.columns if name.lower() not in ("row", "col")]
    if len(rows.columns) - len(others) == 2 and len(others) > 1:  # as `select *` gives
        others = [name for name in others if name not in [column.name for column in STAMP]]
    if len(others) != 1 or not {"row", "col"} <= {name.lower() for name in rows.columns}:
        raise QueryError(
            f"--grid needs row, col and one more column, not {', '.join(rows.columns)}"
        )
    wanted = f'"row"::bigint, col::bigint, {identifier(others[0])}::varchar'
    found = rows.project(wanted).limit(_LONGEST_SIDE**2 + 1).fetchall()
    cells = {}
    for row, col, value in found:
        if row is None or col is None:
            raise QueryError("--grid cannot place a cell whose row or col is null")
        if (row, col) in cells:
            raise QueryError(f"row {row}, col {col} comes twice; choose one run, input or board")
        cells[row, col] = _NO_CELL if value is None else printable(value)
    return cells


def _span(places: list[int]) -> range:
    """From 0, so that the cells stand as they do on the map, unless they lie far from there."""
    start, stop = min(0, *places), max(places) + 1
    if stop - start > _LONGEST_SIDE:
        start = min(places)
    if stop - start > _LONGEST_SIDE:
        raise QueryError(f"--grid draws {_LONGEST_SIDE:,} cells a side; filter on row and col")
    return range(start, stop)


def draw(result: Relation) -> None:
    if not (cells := _cells(result)):
        return
    rows, cols = (_span(list(places)) for places in zip(*cells, strict=True))
    if rows.start or cols.start:
        print(f"note: the top left is row {rows.start}, col {cols.start}", file=sys.stderr)
    width = max(map(cell_len, set(cells.values())))
    for row in rows:
        texts = (cells.get((row, col), _NO_CELL) for col in cols)
        padded = (" " * (width - cell_len(text)) + text for text in texts)
        print((" " if width > 1 else "").join(padded))
