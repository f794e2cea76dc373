"""Reading the Parquet parts of one run's tables, whole or by ranges of rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.engine.bands import CACHED_CELLS, Band
from gridlake.geo.georeference import Extent, Georeference
from gridlake.lake import parquet
from gridlake.spec.model import Model


@dataclass
class StoredTables:
    """Reads the tables of one run, published or not, from their parts."""

    parts: Mapping[str, list[str]]  # the paths, by table
    # By part and column: the least and the greatest value.
    _value_ranges: dict[tuple[str, str], tuple[float, float]] = field(default_factory=dict)

    def scan(self, table: str) -> pl.LazyFrame:
        """Return a whole table as a lazy frame."""
        return parquet.scan(self.parts[table])

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The one row of the table `parameters`, by column."""
        return parquet.only_row(self.parts["parameters"])

    @property
    def shape(self) -> tuple[int, int]:
        """The grid's height and width."""
        return self.parameters["height"], self.parameters["width"]

    @property
    def extent(self) -> Extent:
        """The grid's size and georeference."""
        return Extent(*self.shape, Georeference.of_columns(self.parameters))

    def rows(self, table: Model, *names: str) -> Iterator[pl.DataFrame]:
        """Yield some columns of a table, a chunk of rows at a time, with names in lower case.

        A name that the table does not have is left out.
        """
        columns = [column.name for column in map(table.column, names) if column]
        for frame in parquet.frames(self.parts[table.name], columns, CACHED_CELLS):
            yield frame.select(columns).rename(str.lower)

    def _may_have_rows_between(self, part: str, column: str, least: int, most: int) -> bool:
        if (part, column) not in self._value_ranges:
            self._value_ranges[part, column] = parquet.value_range(part, column)
        low, high = self._value_ranges[part, column]
        return low <= most and high >= least

    def parts_within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> list[str]:
        """Return the parts that may have rows whose columns lie in some inclusive ranges.

        If none may, the first part is returned, so that a reader still finds the columns.
        """
        chosen = [
            part
            for part in self.parts[table]
            if all(
                self._may_have_rows_between(part, column, *ends) for column, ends in ranges.items()
            )
        ]
        return chosen or self.parts[table][:1]

    def within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> pl.LazyFrame:
        """Return the rows whose columns lie in some inclusive ranges.

        Only the parts that may have such rows are scanned.
        """
        rows = parquet.scan(self.parts_within(table, ranges))
        return rows.filter(pl.col(column).is_between(*ends) for column, ends in ranges.items())

    def between(self, table: str, column: str, least: int, most: int) -> pl.LazyFrame:
        """Return the rows in which a column is from `least` to `most`, inclusive."""
        return self.within(table, {column: (least, most)})

    def grid(self, table: str, value: pl.Expr, band: Band, halo: int = 1) -> NDArray[Any]:
        """Return a band of a table of cells as an array of `value`, with 0 where it has no row.

        The array has `halo` more rows above and below, and one more column on each side.
        """
        top = band.top - halo
        width = self.parameters["width"] + 2
        cells = self.between(table, "row", top, band.bottom + halo - 1)
        flat_index = (pl.col("row").cast(pl.Int64) - top) * width + pl.col("col") + 1
        columns = cells.select(index=flat_index, value=value).collect()
        indices, values = (column.to_numpy() for column in columns)
        array = np.zeros((band.rows + 2 * halo) * width, values.dtype)
        array[indices] = values
        return array.reshape(-1, width)
