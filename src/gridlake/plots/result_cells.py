"""A query's result as cells, for `sql --grid`, a GeoTIFF and a picture: its columns and its faults.

`--grid` must start quickly, so this file imports none of the engines.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from gridlake.base.connection import Connection, Relation
from gridlake.base.errors import QueryError
from gridlake.base.text import identifier
from gridlake.lake.history import History
from gridlake.lake.records import Manifest
from gridlake.lake.store import Lake

CELLS = "internal_result_cells"  # a temporary table of run_id, "row", col and value
_FARTHEST = 10**15  # of a row or col from 0. A double holds every whole number up to there.


class ValueColumn(NamedTuple):
    name: str
    type: str  # DuckDB's name for it, without its parameters

    @property
    def is_integer(self) -> bool:
        return self.type.endswith(("int", "integer"))

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.type in ("float", "double", "decimal")


def has_run_id(rows: Relation) -> bool:
    return "run_id" in map(str.lower, rows.columns)


def value_column(rows: Relation, purpose: str, needs_run_id: bool = False) -> ValueColumn:
    """The column that holds the cells' values. `purpose` starts the message if there is none."""
    needed = ("run_id", "row", "col") if needs_run_id else ("row", "col")
    others = [
        ValueColumn(name, kind.id)
        for name, kind in zip(rows.columns, rows.types, strict=True)
        if name.lower() not in ("run_id", "row", "col")
    ]
    if len(others) > 1:  # as `select *` gives
        others = [column for column in others if column.name not in ("job", "input")]
    names = [name.lower() for name in rows.columns]
    has_places = all(names.count(name) == 1 for name in needed)
    if has_places and len(others) == 1:
        return others[0]
    advice = (
        "; to show only where its cells are, add `1 as value`" if has_places and not others else ""
    )
    raise QueryError(
        f"{purpose} needs {', '.join(needed)} and one more column, "
        f"not {', '.join(rows.columns)}{advice}"
    )


@contextmanager
def temporary_table(connection: Connection, name: str, rows: Relation) -> Iterator[None]:
    """Keep some rows in a table for the block. DuckDB spills what does not fit its memory."""
    rows.query("rows_to_keep", f"create or replace temp table {name} as from rows_to_keep")
    try:
        yield
    finally:
        connection.execute(f"drop table {name}")


@dataclass
class ResultCells:
    """The rows of the table CELLS. Its `"row"` and `col` are doubles, so that none is rounded."""

    connection: Connection

    def first(self, query: str) -> tuple[Any, ...] | None:
        """The least of a query's rows, if it has any."""
        rows = self.connection.execute(f"from ({query}) order by all limit 1").fetchall()
        return rows[0] if rows else None

    @cached_property
    def count(self) -> int:
        [(count,)] = self.connection.execute(f"select count(*) from {CELLS}").fetchall()
        return int(count)

    def refuse_no_rows(self) -> None:
        if not self.count:
            raise QueryError("the result has no rows")

    def run(self, lake: Lake) -> Manifest:
        """The one run that all the cells are of."""
        self.refuse_no_rows()
        [(count, least, greatest, with_id)] = self.connection.execute(
            f"select count(distinct run_id), min(run_id), max(run_id), count(run_id) from {CELLS}"
        ).fetchall()
        if with_id < self.count:
            raise QueryError("the result has rows with no run_id, and so lies on no map")
        if count > 1:
            raise QueryError(
                f"the result has rows of {count} runs, such as {least} and {greatest}; "
                "filter on one"
            )
        return History(lake).find(least)

    def refuse_misplaced(self, shape: tuple[int, int] | None = None, advice: str = "") -> None:
        """Refuse a row that is no cell, and a cell that comes twice.

        `shape` is that of the grid that they must lie on, and `advice` is for a cell that does not.
        """
        places = f'select "row", col from {CELLS}'
        if self.first(f'{places} where "row" is null or col is null'):
            raise QueryError("the result has a null row or col")
        is_whole = " and ".join(
            f"{name} = floor({name}) and abs({name}) < {_FARTHEST}" for name in ('"row"', "col")
        )
        if cell := self.first(f"{places} where not ({is_whole})"):
            raise QueryError(f"{_named(cell)} is no cell; both must be whole, of up to 15 digits")
        if shape:
            height, width = shape
            is_inside = f'"row" between 0 and {height - 1} and col between 0 and {width - 1}'
            if cell := self.first(f"{places} where not ({is_inside})"):
                grid = f"the grid of {height} x {width}"
                raise QueryError(f"{_named(cell)} is no cell of {grid}{advice}")
        if cell := self._repeated_cell():
            raise QueryError(
                f"{_named(cell)} comes twice; choose one run, input or board, or one row for it"
            )

    def _repeated_cell(self) -> tuple[Any, ...] | None:
        """The first cell that has several rows.

        A group for each cell would take much memory. So 64 cells of a row share a group, in which
        each sets a bit, and a group with more rows than bits has a cell twice.
        """
        bit = "1::ubigint << (col::bigint & 63)::ubigint"
        crowded = self.first(
            f'select "row" from {CELLS} group by "row", col::bigint >> 6 '
            f"having count(*) > bit_count(bit_or({bit}))"
        )
        if crowded is None:
            return None
        return self.first(
            f'select "row", col from {CELLS} where "row" = {int(crowded[0])} '
            "group by all having count(*) > 1"
        )


def _named(cell: tuple[Any, ...]) -> str:
    row, col = cell
    return f"row {row:.15g}, col {col:.15g}"


@contextmanager
def result_cells(
    connection: Connection, rows: Relation, column: ValueColumn, cast: str = "", sort: bool = False
) -> Iterator[ResultCells]:
    """Run the query once, and keep its cells for the block.

    `cast` is a type for the values, and `sort` makes a few rows of the grid quick to fetch.
    """
    run_id = "run_id" if has_run_id(rows) else "null"
    value = identifier(column.name) + (f"::{cast}" if cast else "")
    selected = rows.project(
        f'{run_id}::varchar as run_id, "row"::double as "row", col::double as col, {value} as value'
    )
    with temporary_table(connection, CELLS, selected.order('"row"') if sort else selected):
        yield ResultCells(connection)
