"""Writing a grid as a long table, in the types that the table declares.

The table is `cells`, or that of a further input. A *mask* is such a table with no column `value`. A
`Grid` holds a cell as a code into its list of `values`, or else among its `numbers`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from gridlake.base import dense
from gridlake.base.connection import borrowed
from gridlake.base.errors import InputError
from gridlake.base.text import quoted
from gridlake.engine.bands import Band
from gridlake.engine.querying import views_of
from gridlake.engine.run import Run
from gridlake.readers.builder import Grid, exact_number, plain_number
from gridlake.spec import column_types
from gridlake.spec.model import Column, Model

BYTES_PER_CELL = 80

ReadValues = Callable[[Band], pl.Series]


def _does_not_fit(table: Model, value: Column) -> str:
    return f"does not fit {value.type}, the type that {table.path} gives it"


def _cast_by_duckdb(given: pl.Series, value: Column) -> tuple[pl.Series, pl.Series]:
    """Return some values in a column's type, and which of them do not fit it."""
    with borrowed() as connection:
        kind = connection.sqltype(value.type)
        # By its text, the double 0.1 is the decimal 0.1, however many digits that has.
        source = "given::varchar" if kind.id == "decimal" else "given"
        typed, is_misfit = pl.DataFrame(
            connection.from_arrow(pl.DataFrame({"given": given})).select(
                f"try_cast({source} as {kind})::{column_types.stand_in(kind)} as typed, "
                f"{column_types.cannot_be_cast_exactly(source, kind)} as is_misfit"
            )
        )
    return typed, is_misfit


def _cast_numbers(
    given: pl.Series, value: Column, dtype: pl.DataType
) -> tuple[pl.Series, pl.Series]:
    """Do as `_cast_by_duckdb` does, for numbers.

    polars is faster, and is right for its own integers and floats.
    """
    if not (dtype.is_integer() or dtype.is_float()):
        return _cast_by_duckdb(given, value)
    numbers = given.cast(dtype, strict=False)
    if dtype.is_float():  # which may round
        return numbers, numbers.is_infinite().fill_null(False)
    return numbers, numbers.cast(given.dtype, strict=False).ne_missing(given)


def _typed_values(table: Model, value: Column, grid: Grid) -> pl.Series:
    """Cast a grid's `values` to a column's type. Raises InputError for a cell that does not fit."""
    texts = grid.values
    if column_types.is_number(value.type):
        texts = [exact_number(text) if text else text for text in texts]
    typed, is_misfit = _cast_by_duckdb(pl.Series(texts, dtype=pl.String), value)
    if misfit := grid.first_cell(is_misfit.arg_true().to_list()):
        _, cell = misfit
        raise InputError(f"{cell} {_does_not_fit(table, value)}; if it is no-data, give --nodata")
    return typed


def _codes(grid: Grid, band: Band) -> dense.Array:
    """Return the codes of a band's cells, in reading order."""
    return grid.codes(band.top, band.bottom).ravel()


def _read_text(grid: Grid, band: Band) -> pl.Series:
    return dense.as_text(pl.Series(_codes(grid, band)), grid.values)


def _read_typed(table: Model, value: Column, grid: Grid, typed: pl.Series, band: Band) -> pl.Series:
    """Return a band's cells in a column's type.

    `typed` has the grid's `values` in that type already. Its `numbers` are cast here.
    """

    def from_codes() -> pl.Series:
        return typed[pl.Series(_codes(grid, band)).cast(pl.UInt32)]

    if grid.numbers is None:
        return from_codes()
    given = grid.numbers.of(grid.as_spooled(band.top, band.bottom).ravel())
    numbers = given
    if given.dtype != typed.dtype:
        numbers, is_misfit = _cast_numbers(given, value, typed.dtype)
        if is_misfit.any():
            index = is_misfit.arg_true()[0]
            place = f"row {band.top + index // grid.width}, col {index % grid.width}"
            number = quoted(plain_number(given.slice(index, 1).cast(pl.String).item()))
            raise InputError(f"{place}: the value {number} {_does_not_fit(table, value)}")
    if numbers.has_nulls() and len(grid.values) > 1:
        return numbers.zip_with(numbers.is_not_null(), from_codes())
    return numbers


def _read_mask(grid: Grid, band: Band) -> pl.Series:
    """Return which of a band's cells have data, and are not 0 or false."""
    texts = (plain_number(text or "0").lower() for text in grid.values)
    is_marked = np.array([text not in ("0", "false") for text in texts])
    marks = pl.Series(is_marked[_codes(grid, band)])
    if grid.numbers:
        numbers = grid.numbers.of(grid.as_spooled(band.top, band.bottom).ravel())
        return marks | (numbers != 0).fill_null(False)
    return marks


def _write_band(run: Run, table: Model, width: int, read: ReadValues, band: Band) -> None:
    columns = dense.positions(band.top, band.rows, width)
    if table.is_a_mask:
        is_marked = read(band)
        columns = {name: positions.filter(is_marked) for name, positions in columns.items()}
    else:
        columns["value"] = read(band)
    as_declared = {column.name: columns[column.name.lower()] for column in table.own_columns}
    run.write(table.name, as_declared, band.number)


def check_constraints(run: Run, table: Model) -> None:
    """Raise InputError for the first cell of a written grid that its `create table` forbids."""
    if not table.constraints:
        return
    value = "value::varchar" if table.is_a_grid else "'1'"
    with views_of([run], stamped=False) as views:
        views.provide([table.name])
        for condition in table.constraints:
            violations = f'select "row", col, {value} from {table.sql_name} where not {condition}'
            first = views.connection.execute(f"{violations} order by all limit 1").fetchall()
            if first:
                [(row, col, text)] = first
                what = "a cell with no data" if text is None else f"the value {quoted(text)}"
                raise InputError(f"row {row}, col {col}: {what} fails {condition} in {table.path}")


def write_grid(run: Run, table: Model, grid: Grid) -> None:
    """Write a grid as a table, band by band, and check the table's constraints.

    A mask has a row for each cell that is marked, and any other table for every cell.
    """
    read: ReadValues
    value = table.column("value")
    if value is None:
        read = partial(_read_mask, grid)
    elif value.type == "varchar":
        read = partial(_read_text, grid)
    else:
        read = partial(_read_typed, table, value, grid, _typed_values(table, value, grid))
    bands = run.bands(grid.height, grid.width, BYTES_PER_CELL, names=len(grid.values))
    run.map(table.name, partial(_write_band, run, table, grid.width, read), bands)
    check_constraints(run, table)


def value_type(table: Model) -> str:
    """Return the type that a table's cells are to be read as.

    Those of a mask are only compared with 0, so they are read as doubles.
    """
    value = table.column("value")
    return value.type if value else "double"
