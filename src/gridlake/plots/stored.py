"""A stored run's long tables, laid out as arrays again."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gridlake.errors import UsageError
from gridlake.lake.manifest import Manifest
from gridlake.lake.store import Lake
from gridlake.steps.tables import StoredTables
from gridlake.transforms.dense import Array

EMPTY = -1
SURVIVOR = 0


class Window(NamedTuple):
    rows: range
    cols: range


@dataclass(frozen=True)
class StoredRun:
    lake: Lake
    manifest: Manifest

    @cached_property
    def tables(self) -> StoredTables:
        return StoredTables(self.lake.files(self.manifest).parts)

    def grid(self) -> dict[str, Any]:
        """The run's parameters, if its rows and columns are those of a map."""
        grid = self.tables.parameters
        if "crs" not in grid:
            raise UsageError(f"a {self.manifest.pipeline} run has no raster")
        if grid.get("is_cut_out"):
            raise UsageError(
                "the zones of this run are cut out and may overlap, so they make no raster of the "
                "map; try `gridlake polygons`"
            )
        return grid

    def _laid_out(self, cells: pl.LazyFrame, value: pl.Expr, window: Window, fill: int) -> Array:
        for name, span in zip(("row", "col"), window, strict=True):
            offset = pl.col(name) - span.start
            inside = pl.col(name).is_between(span.start, span.stop - 1) & (offset % span.step == 0)
            cells = cells.filter(inside).with_columns(offset // span.step)
        down, across, values = cells.select("row", "col", value).collect().get_columns()
        array = np.full((len(window.rows), len(window.cols)), fill, np.int64)
        array[down.to_numpy(), across.to_numpy()] = values.to_numpy()
        return array

    def labels(self, window: Window) -> Array:
        """Regions, and 0 for no-data."""
        return self._laid_out(self.tables.scan("labels"), pl.col("region"), window, 0)

    def rounds(self, window: Window) -> Array:
        """The round that removes each cell, or SURVIVOR or EMPTY."""
        occupied = self.tables.scan("cells").filter(
            pl.col("value") == self.tables.parameters["occupied"]
        )
        standing = self._laid_out(occupied, pl.lit(SURVIVOR), window, EMPTY)
        removed = self._laid_out(self.tables.scan("removals"), pl.col("round"), window, EMPTY)
        return np.where(removed == EMPTY, standing, removed)
