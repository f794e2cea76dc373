"""A stored run's long tables, laid out as arrays again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gridlake.lake import parquet
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake

EMPTY = -1
SURVIVOR = 0


@dataclass(frozen=True)
class StoredRun:
    lake: Lake
    manifest: Manifest

    def table(self, name: str) -> pl.LazyFrame:
        return parquet.scan(self.lake.parts(self.manifest, name))

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return self.table("parameters").collect().row(0, named=True)

    def _laid_out(
        self, cells: pl.LazyFrame, value: pl.Expr, rows: range, fill: int
    ) -> NDArray[Any]:
        row, col, step = pl.col("row"), pl.col("col"), rows.step
        inside = row.is_between(rows.start, rows.stop - 1) & (row % step == 0) & (col % step == 0)
        found = (
            cells.filter(inside).select((row - rows.start) // step, col // step, value).collect()
        )
        array = np.full((len(rows), -(-self.parameters["width"] // step)), fill, np.int64)
        down, across, values = (column.to_numpy() for column in found.get_columns())
        array[down, across] = values
        return array

    def labels(self, rows: range) -> NDArray[Any]:
        """Regions, 0 for no-data. A step in `rows` thins out the columns as well."""
        return self._laid_out(self.table("labels"), pl.col("region"), rows, 0)

    def rounds(self, rows: range) -> NDArray[Any]:
        """The round that removes each cell, or SURVIVOR or EMPTY."""
        occupied = self.table("cells").filter(pl.col("value") == self.parameters["occupied"])
        standing = self._laid_out(occupied, pl.lit(SURVIVOR), rows, EMPTY)
        removed = self._laid_out(self.table("removals"), pl.col("round"), rows, EMPTY)
        return np.where(removed == EMPTY, standing, removed)
