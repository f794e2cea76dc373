"""Reading the tables that a run has stored, a band at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.lake import parquet
from gridlake.steps.bands import Band


@dataclass
class StoredTables:
    """Those of one run, published or not."""

    parts: Mapping[str, list[str]]
    _extents: dict[str, tuple[float, float]] = field(default_factory=dict)

    def scan(self, table: str) -> pl.LazyFrame:
        return parquet.scan(self.parts[table])

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return parquet.only_row(self.parts["parameters"])

    @property
    def shape(self) -> tuple[int, int]:
        return self.parameters["height"], self.parameters["width"]

    def _may_hold(self, part: str, column: str, least: int, most: int) -> bool:
        if (key := f"{column} {part}") not in self._extents:
            self._extents[key] = parquet.extent(part, column)
        low, high = self._extents[key]
        return low <= most and high >= least

    def within(self, table: str, ranges: Mapping[str, tuple[int, int]]) -> pl.LazyFrame:
        """The rows whose columns lie in some ranges. Only the parts with such rows are opened."""
        chosen = [
            part
            for part in self.parts[table]
            if all(self._may_hold(part, column, *ends) for column, ends in ranges.items())
        ]
        rows = parquet.scan(chosen or self.parts[table][:1])
        return rows.filter(pl.col(column).is_between(*ends) for column, ends in ranges.items())

    def between(self, table: str, column: str, least: int, most: int) -> pl.LazyFrame:
        return self.within(table, {column: (least, most)})

    def grid(self, table: str, value: pl.Expr, band: Band, halo: int = 1) -> NDArray[Any]:
        """A table of cells as an array, with 0 where it has no row.

        It has a `halo` of rows above and below, and one more column on each side.
        """
        top, width = band.top - halo, self.parameters["width"] + 2
        cells = self.between(table, "row", top, band.bottom + halo - 1)
        at = (pl.col("row").cast(pl.Int64) - top) * width + pl.col("col") + 1
        places, values = (each.to_numpy() for each in cells.select(at=at, of=value).collect())
        laid_out = np.zeros((band.rows + 2 * halo) * width, values.dtype)
        laid_out[places] = values
        return laid_out.reshape(-1, width)
